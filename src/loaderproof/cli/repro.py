"""``loaderproof repro``."""

import argparse
import contextlib
import os
import shutil
import textwrap
from typing import Any

from loaderproof.bugs import environments, rows
from loaderproof.bugs.catalogue import BUGS, Experiment
from loaderproof.cli import usage
from loaderproof.cli.usage import Status, UsageError
from loaderproof.harness.runner import Runner
from loaderproof.report.markup import printable, without_middle

_MAX_OUTPUT_LINES = 70


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "repro",
        help="reproduce a known bug on its old release, today's, and ours",
        epilog="Exit status: 0 the bug showed where expected and ours held, 1 otherwise, 2 bad "
        "usage, 3 a row could not be run.",
    )
    add = parser.add_argument
    names = [bug.name for bug in BUGS]
    add(
        "name",
        nargs="?",
        choices=names,
        metavar="NAME",
        help=", ".join(names) + " (default: those with an old release)",
    )
    add("--trials", type=usage.positive, default=10, metavar="N", help="per row (default 10)")
    add("--python", metavar="PATH", help="your own old interpreter, with its package installed")
    parser.set_defaults(run=run)


def _say(text: str = "") -> None:
    print(printable(text), flush=True)


def _quote(title: str, output: str) -> None:
    lines = without_middle(output.strip().splitlines(), _MAX_OUTPUT_LINES)
    _say(f"\n{title}:\n" + textwrap.indent("\n".join(lines), "    | ", lambda _: True))


def _describe(row: rows.Row) -> str:
    if row.unavailable:
        return f"not run: {row.unavailable}"
    text = f"bug in {len(row.hits):2} of {row.trials}"
    if row.other_failures:
        text += f", other failures in {len(row.other_failures)}"
    text += f"; with no fault, {row.controls - len(row.failed_controls)} of {row.controls} clean"
    return f"{text}  <- {row.complaint}" if row.complaint else text


def _conduct(
    runner: Runner, experiment: Experiment, arguments: argparse.Namespace
) -> list[rows.Row]:
    _say(f"\nScript:      {experiment.path}\nFault:       {experiment.fault}")
    _say("Timing aids: " + ("\n             ".join(experiment.aids) or "none"))
    table = {}
    if experiment.old:
        table["old"] = rows.old(runner, experiment, arguments.trials, arguments.python)
    table["today"] = rows.today(runner, experiment, arguments.trials)
    if original := next((row for row in table.values() if row.hits), None):
        _quote(f"The failure, on {original.label}", original.hits[0])
    if experiment.ours:
        table["ours"] = rows.ours(runner, experiment, arguments.trials)
    for row in table.values():
        surprises = row.failed_controls + row.other_failures + (row.hits if row.is_ours else ())
        if row.complaint and surprises:
            _quote(f"What happened on {row.label}", surprises[0])
    width = max(len(row.label) for row in table.values())
    _say()
    for name, row in table.items():
        _say(f"  {name:5}  {row.label:{width}}  {_describe(row)}")
    return list(table.values())


def _check_own_python(arguments: argparse.Namespace, package: str) -> str:
    if arguments.name is None:
        raise UsageError("--python needs a NAME: the bugs are in different releases")
    python: str = os.path.abspath(shutil.which(arguments.python) or arguments.python)
    try:
        environments.describe(python, package)
    except environments.UnavailableError as error:
        raise UsageError(f"--python: {error}") from error
    return python


def run(arguments: argparse.Namespace) -> Status:
    bugs = [bug for bug in BUGS if arguments.name == bug.name] or [b for b in BUGS if not b.loader]
    if arguments.python:
        arguments.python = _check_own_python(arguments, bugs[0].experiments[0].package)
    results = []
    with contextlib.closing(Runner()) as runner:
        for bug in bugs:
            _say(f"== {bug.name}: {bug.title}")
            if bug.link:
                _say(f"Known as {bug.link}")
            for experiment in bug.experiments:
                results += _conduct(runner, experiment, arguments)
            _say()
    if any(row.complaint for row in results):
        _say("Not as expected: see the rows marked '<-'.")
        return Status.FAILED
    if any(row.unavailable for row in results):
        _say("Nothing unexpected, but not every row could be run.")
        return Status.UNJUDGED
    has_ours = any(row.is_ours for row in results)
    _say(f"The bug showed where expected{', and ours held' if has_ours else ''}.")
    return Status.HELD
