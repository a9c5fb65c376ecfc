"""``loaderproof list``."""

import argparse
from typing import Any

from loaderproof import scenarios
from loaderproof.cli.usage import Status
from loaderproof.model.schedule import SubjectKind
from loaderproof.model.workload import HABITS
from loaderproof.report import terminal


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
    parser.add_argument("--resume", action="store_true", help="those of 'resume'")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> Status:
    chosen: dict[SubjectKind, bool] = {"command": arguments.command, "training": arguments.resume}
    kinds = [kind for kind in chosen if chosen[kind]]
    terminal.print_catalogue(scenarios.select([], kinds) if kinds else scenarios.CATALOGUE)
    return Status.HELD
