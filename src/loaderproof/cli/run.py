"""``loaderproof run``.

It becomes the command, so signals and the exit status need no passing on.
"""

import argparse
import contextlib
import os
import re
import signal
import sys
from typing import Any

from loaderproof import startup
from loaderproof.cli import usage
from loaderproof.cli.usage import UsageError
from loaderproof.options import NAMES, Options

_ACTIVE = "loaderproof: active, and hardening the torch DataLoaders of this command"


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run a command with every torch DataLoader in it hardened",
        usage="%(prog)s [options] -- COMMAND [ARGUMENT]...",
        epilog="The exit status is the command's.",
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    add("--max-retries", type=int, metavar="N", help="after a death or an error (default 3)")
    add(
        "--retry-on",
        action="append",
        metavar="EXCEPTION",
        help="try a sample again after this error, as in OSError or tarfile.ReadError; repeatable",
    )
    add(
        "--shutdown-timeout",
        type=float,
        metavar="SECONDS",
        help="for all workers (default 5 each)",
    )
    add("--stall-timeout", type=float, metavar="SECONDS", help="replace a worker stuck this long")
    add("--replace-bad-samples", type=int, metavar="N", help="use others in place of up to N")
    add("--fetch-threads", type=int, metavar="N", help="samples at a time in each worker")
    add("--restart-streams", action="store_true", help="restart a stream that can't be resumed")
    add("--private", action="store_true", default=False, help="don't let 'why' past Yama's scope 1")
    add("--quiet", action="store_true", default=False, help="don't say that it is active")
    add("--verbose", action="store_true", default=False, help="say when a loader is hardened")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    command = usage.words_of(vars(arguments).get("command", []))
    if not command:
        raise UsageError("a command is required, as in 'loaderproof run -- python train.py'")
    options = {name: value for name, value in vars(arguments).items() if name in NAMES}
    try:
        Options(**options)
    except ValueError as error:
        flag = re.sub("|".join(NAMES), lambda name: "--" + name[0].replace("_", "-"), str(error))
        raise UsageError(flag) from error
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    environment = startup.environment(options, arguments.verbose, readable=not arguments.private)
    if (
        not arguments.quiet and sys.stderr
    ):  # here and not in each interpreter, so that it is said once
        with contextlib.suppress(OSError):
            print(_ACTIVE, file=sys.stderr, flush=True)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        return usage.explain_not_run(command[0], error)
