"""``loaderproof list``."""

import argparse
from typing import Any

from loaderproof import scenarios
from loaderproof.cli.usage import Status
from loaderproof.model.workload import HABITS
from loaderproof.report import terminal
from loaderproof.scenarios import commands as for_commands


def add_habits(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument(
        "--habit",
        dest="habits",
        action="append",
        default=[],
        choices=HABITS,
        metavar="NAME",
        help=f"a habit that {meaning}: {', '.join(HABITS)}",
    )


def register(commands: Any) -> None:
    parser = commands.add_parser("list", help="show the scenarios")
    parser.add_argument("--command", action="store_true", help="those of 'check -- COMMAND'")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> Status:
    terminal.print_catalogue(for_commands.SCENARIOS if arguments.command else scenarios.CATALOGUE)
    return Status.HELD
