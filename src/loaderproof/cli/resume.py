"""``loaderproof resume``."""

import argparse
import shlex
from pathlib import Path
from typing import Any

from loaderproof.cli import gating
from loaderproof.cli.usage import Status, UsageError
from loaderproof.gate.settings import Settings
from loaderproof.harness.subjects.training import PLACEHOLDER
from loaderproof.model.schedule import Subject

_EXAMPLE = f"resume -- python train.py --out {PLACEHOLDER}"


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "resume",
        help="kill a training script, start it again, and see whether it goes on exactly",
        usage="%(prog)s [options] -- COMMAND [ARGUMENT]...",
        epilog=f"{PLACEHOLDER} in the command is a fresh folder for each trial. Exit status: 0 it "
        "resumes exactly, 1 a defect, 2 bad usage, 3 it could not be judged.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--again", metavar="COMMAND", help="that resumes it, in quotes (default: the same)")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="write JSON, JUnit XML, Markdown, HTML and failures/ here",
    )
    gating.add_options(parser)
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> Status:
    commands = {"the command": gating.command_of(arguments, _EXAMPLE)}
    try:
        commands |= {} if arguments.again is None else {"--again": shlex.split(arguments.again)}
    except ValueError as error:
        raise UsageError(f"--again can't be split into words: {error}") from error
    for name, words in commands.items():
        if not any(PLACEHOLDER in word for word in words):
            raise UsageError(
                f"{name} needs {PLACEHOLDER} for the folder of its checkpoints, "
                f"as in 'loaderproof {_EXAMPLE}'"
            )
    subject = Subject("training", *map(shlex.join, commands.values()))
    given = {name: getattr(arguments, name) for name in ("only", "trials", "baseline", "out")}
    return gating.run(arguments, Settings.checked(given, Path()), [subject], [subject])
