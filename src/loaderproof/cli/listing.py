"""``loaderproof list``."""

import argparse
from typing import Any

from loaderproof import scenarios
from loaderproof.cli.usage import Status
from loaderproof.report import terminal


def register(commands: Any) -> None:
    commands.add_parser("list", help="show the scenarios").set_defaults(run=run)


def run(arguments: argparse.Namespace) -> Status:
    terminal.print_catalogue(scenarios.CATALOGUE)
    return Status.HELD
