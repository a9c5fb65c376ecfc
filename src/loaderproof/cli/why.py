"""``loaderproof why``."""

import argparse
import dataclasses
import json
import math
from typing import Any

from loaderproof.cli import usage
from loaderproof.cli.usage import Status, UsageError
from loaderproof.linux.procfs import ProcFS
from loaderproof.messages import duration, one_line
from loaderproof.report import terminal
from loaderproof.why import diagnosing, diagnosis, listing, processes, telling

_STATUSES = {"progress": Status.HELD, "stuck": Status.FAILED, "unknown": Status.UNJUDGED}


def _seconds(text: str) -> float:
    try:
        if 1 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, 1 or more")


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "why",
        help="say why a running job is stuck or slow",
        description="It only looks: the job is never stopped or signalled.",
        epilog="Exit status: 0 making progress, 1 stuck, 2 bad usage, 3 could not tell.",
    )
    add = parser.add_argument
    text = "any process of the job; without it, your jobs are listed"
    add("pid", nargs="?", type=usage.positive, metavar="PID", help=text)
    for flag, default, text in (
        ("--watch", diagnosing.WATCH_SECONDS, "how long to watch"),
        ("--patience", diagnosing.PATIENCE_SECONDS, "after which one wait counts as stuck"),
    ):
        add(
            flag,
            type=_seconds,
            default=default,
            metavar="SECONDS",
            help=f"{text} (default {default:g})",
        )
    add("--json", action="store_true", help="print the same facts as JSON")
    parser.set_defaults(run=run)


def _print_json(facts: dict[str, Any]) -> None:
    print(json.dumps({"format": diagnosis.FORMAT, "version": diagnosis.VERSION, **facts}, indent=2))


def _list(proc: ProcFS, as_json: bool) -> Status:
    jobs = listing.jobs_of_user(proc)
    if as_json:
        _print_json({"jobs": list(map(dataclasses.asdict, jobs))})
    elif jobs:
        rows = [
            (str(j.pid), str(j.trainers), str(j.workers), duration(j.seconds), one_line(j.program))
            for j in jobs
        ]
        terminal.print_rows([("PID", "TRAINERS", "WORKERS", "AGE", "PROGRAM"), *rows])
    else:
        print("No job of yours has workers, or is inside a loader.")
    return Status.HELD


def run(arguments: argparse.Namespace) -> Status:
    proc = ProcFS()
    if proc.link("self") is None:
        raise UsageError("why needs Linux, with /proc mounted")
    if arguments.pid is None:
        return _list(proc, arguments.json)
    # A tool such as top may have shown the id of a thread.
    stat = proc.stat(proc.field(f"{arguments.pid}/status", "Tgid") or arguments.pid)
    if stat is None:
        raise UsageError(f"there is no process {arguments.pid}; 'loaderproof why' lists your jobs")
    root = processes.root_of(proc, stat)
    try:
        found = diagnosing.diagnose(
            proc, root, seconds=arguments.watch, patience=arguments.patience
        )
    except diagnosing.NoJobError as error:
        raise UsageError(str(error)) from error
    if arguments.json:
        _print_json(dataclasses.asdict(found))
    else:
        print(telling.tell(found))
    return _STATUSES[found.verdict]
