"""The ``loaderproof`` command."""

import contextlib
import os
import signal
import sys
import textwrap
from collections.abc import Sequence

import loaderproof
from loaderproof.cli import (
    check,
    diff,
    doctor,
    fuzz,
    listing,
    monitor,
    replay,
    report,
    repro,
    resume,
    run,
    sweep,
    why,
)
from loaderproof.cli.usage import Parser, Status, UsageError
from loaderproof.gate.toml import ConfigError
from loaderproof.harness.runner import SubjectError
from loaderproof.harness.start.launcher import HarnessError
from loaderproof.report.markup import printable
from loaderproof.scenarios import NoMatchError


def _parser() -> Parser:
    parser = Parser(prog="loaderproof", description="Fault injection for PyTorch data loaders.")
    parser.add_argument("--version", action="version", version=loaderproof.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (
        why,
        doctor,
        listing,
        check,
        resume,
        fuzz,
        sweep,
        diff,
        replay,
        report,
        repro,
        run,
        monitor,
    ):
        command.register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = _parser().parse_args(argv)
        return int(arguments.run(arguments))
    except (UsageError, ConfigError, NoMatchError, SubjectError, HarnessError) as error:
        if isinstance(error, SubjectError) and error.output:
            print(textwrap.indent(printable(error.output), "  | "), file=sys.stderr)
        print(f"loaderproof: {printable(str(error))}", file=sys.stderr)
        return Status.UNJUDGED if isinstance(error, HarnessError) else Status.BAD_USAGE
    except KeyboardInterrupt:
        print("loaderproof: interrupted", file=sys.stderr)
        # Dying of the signal is what makes a calling shell or make stop too.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os.kill(os.getpid(), signal.SIGINT)
        return 128 + signal.SIGINT
