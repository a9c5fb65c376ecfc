"""What the commands share: exit statuses, and the checking of arguments."""

import argparse
import contextlib
import enum
import functools
import sys
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from loaderproof import adapters
from loaderproof.gate import settings
from loaderproof.model.plain import FormatError
from loaderproof.model.schedule import Subject, SubjectKind
from loaderproof.model.verdict import Failure
from loaderproof.model.workload import StartMethod
from loaderproof.report import files

OUR_LOADER, OUR_MONITOR = "loaderproof:DataLoader", "loaderproof:Monitor"
LOADER_HELP = (
    f"{', '.join(adapters.BUILT_IN)}, or MODULE:ATTR of a callable with DataLoader's signature"
)


class Status(enum.IntEnum):
    HELD = 0
    FAILED = 1
    BAD_USAGE = 2
    UNJUDGED = 3


class UsageError(Exception):
    """Shown as one line."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see '{self.prog} --help')")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**63:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 2**63 - 1")
    return int(text)


def subject_name(kind: SubjectKind, text: str) -> str:
    try:
        return settings.subject_named(kind, text).name
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def saved_failure(text: str) -> Failure:
    try:
        return files.read_failure(Path(text))
    except FormatError as error:
        raise UsageError(f"{text} {error}") from error


@contextlib.contextmanager
def writing_to(path: Path, flag: str = "--out") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"can't write to {flag} {path}: {error.strerror}") from error


def words_of(remainder: list[str]) -> list[str]:
    """A command, without the dashes ahead of it. Empty if there is none."""
    words = remainder[remainder[:1] == ["--"] :]
    return words if words and words[0] else []


def explain_not_run(program: str, error: OSError) -> int:
    """Gives the status that a shell would."""
    print(f"loaderproof: can't run {program!r}: {error.strerror}", file=sys.stderr)
    return 127 if isinstance(error, FileNotFoundError) else 126


def prepare_out(folder: Path | None) -> None:
    if folder:
        with writing_to(folder):
            files.prepare(folder, folder / "failures")


def add_one_loader(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--loader",
        type=functools.partial(subject_name, "loader"),
        metavar="NAME",
        help=f"{LOADER_HELP} (default: pyproject.toml's, or ours)",
    )


def one_loader(arguments: argparse.Namespace) -> Subject:
    names = [arguments.loader] if arguments.loader else settings.of_project().loader
    if len(names) > 1:
        raise UsageError("[tool.loaderproof] has several loaders; choose one with --loader")
    return Subject("loader", names[0] if names else OUR_LOADER)


def add_extend(parser: argparse.ArgumentParser) -> None:
    text = "a module with SCENARIOS, RECIPES or CHECKERS of your own; may be repeated"
    parser.add_argument("--extend", action="append", metavar="MODULE", help=text)


def add_start_methods(parser: argparse.ArgumentParser, *, default: str) -> None:
    parser.add_argument(
        "--start-method",
        action="append",
        choices=typing.get_args(StartMethod),
        dest="start_methods",
        help=f"of the workers; may be repeated (default: {default})",
    )


def add_judging(parser: argparse.ArgumentParser, *, jobs: str, out: str) -> None:
    add = parser.add_argument
    add("--jobs", type=positive, metavar="N", help=f"trials at a time (default: {jobs})")
    add(
        "--require",
        choices=("safety", "recovery"),
        default="safety",
        help="whether a prompt, clean error passes (safety, the default) or not",
    )
    add("--out", type=Path, metavar="DIR", help=out)


def add_verbose(parser: argparse.ArgumentParser) -> None:
    text = "show each failure's evidence: its stacks, timeline and stderr"
    parser.add_argument("--verbose", action="store_true", help=text)
