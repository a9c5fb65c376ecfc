"""``loaderproof sweep``."""

import argparse
import contextlib
import linecache
import os
import sys
import time
import typing
from collections.abc import Sequence
from typing import Any

from loaderproof.cli import finds, usage
from loaderproof.cli.listing import add_habits
from loaderproof.cli.usage import Status, UsageError
from loaderproof.harness.runner import Runner, default_jobs
from loaderproof.harness.spec import import_path
from loaderproof.model import events
from loaderproof.model.ruling import Ruling, Run
from loaderproof.model.schedule import SweepKind
from loaderproof.model.verdict import Outcome, Requirement, Result
from loaderproof.report import files, terminal
from loaderproof.search import sweeping

_MAX_POINTS = 5  # of one failure, without --verbose


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "sweep",
        help="inject one kind of fault at every line or system call",
        description="interrupt: Ctrl+C at every line that the trainer runs in the loader. eintr: a "
        "signal inside every blocking call. kill: SIGKILL of a worker at each of its calls. errno: "
        "a shortage at every call that acquires something, once and from then on. read: "
        "EIO at the nth read of the dataset's files, likewise.",
        epilog="Exit status: 0 every point that landed held, 1 a failure, 2 bad usage, 3 nothing "
        "landed, as where ptrace is forbidden.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("kind", choices=typing.get_args(SweepKind))
    usage.add_one_loader(parser)
    usage.add_start_methods(parser, default="fork")
    add_habits(parser, "the dataset has in every run")
    add("--only", action="append", default=[], metavar="GLOB", help="points, as in '*/teardown*'")
    add(
        "--visits",
        type=usage.positive,
        metavar="N",
        help="to each site (default 2; interrupt 1; read all)",
    )
    add("--list", action="store_true", help="print the points, and inject nothing")
    usage.add_judging(parser, jobs="2 per core", out="write results.json and failures/ here")
    usage.add_verbose(parser)
    parser.set_defaults(run=run)


def _with_source(result: Result) -> tuple[str, str]:
    pinpoint = result.scenario.schedule.pinpoint
    assert pinpoint is not None
    path, _, number = pinpoint.site.partition(": ")[2].partition(" > ")[0].rpartition(":")
    lines = (
        linecache.getline(os.path.join(root, path), int(number)) for root in import_path() if path
    )
    return f"  {result.scenario.name}", next(filter(None, lines), "").strip()[:80]


def _print_points(results: Sequence[Result], verbose: bool) -> None:
    shown = results if verbose else results[:_MAX_POINTS]
    terminal.print_rows([_with_source(result) for result in shown])
    if len(shown) < len(results):
        print(f"  and {len(results) - len(shown)} more")


def _print_failures(results: Sequence[Result], requirement: Requirement, verbose: bool) -> int:
    groups = sweeping.by_signature(results, requirement)
    for name, group in groups.items():
        ruling = Ruling.by_requirement(group[0], requirement)
        terminal.print_failure(f"FAILED {name}", ruling, verbose=verbose)
    for name, group in groups.items():
        terminal.print_conclusion(f"{name}, at {len(group)} of the points:", held=False)
        _print_points(group, verbose)
    return sum(map(len, groups.values()))


def _print_refused_runs(surveys: Sequence[Result]) -> None:
    for survey in surveys:
        history = survey.worst.history
        if history.of(events.Absent) and not history.of(events.EpochBegan):
            print(
                f"Not swept: {survey.scenario.name}, since {history.of(events.Absent)[0].text}",
                file=sys.stderr,
            )


def run(arguments: argparse.Namespace) -> Status:
    began, subject = time.monotonic(), usage.one_loader(arguments)
    kind, requirement = arguments.kind, arguments.require
    usage.prepare_out(arguments.out)
    with contextlib.closing(Runner()) as runner:
        runner.admit(subject)
        sweep = sweeping.Sweep(
            runner, subject, kind, arguments.jobs or default_jobs(), arguments.habits
        )
        visits = arguments.visits or sweeping.DEFAULT_VISITS[kind]
        found = sweep.survey(visits, arguments.only, arguments.start_methods or ["fork"])
        histories = [trial.history for survey in found.surveys for trial in survey.trials]
        if refusals := [event for history in histories for event in history.of(events.Unavailable)]:
            terminal.print_conclusion(f"unknown: {refusals[0].text}", held=False)
            return Status.UNJUDGED
        _print_refused_runs(found.surveys)
        if arguments.only and not found.points:
            raise UsageError("no point matches --only; --list shows their names")
        if arguments.list:
            terminal.print_rows([(point.name,) for point in found.points])
            return Status.HELD
        done: dict[object, Result] = {}
        with terminal.heartbeat(lambda: f"{len(done)} of {len(found.points)} points"):
            for result in sweep.run(found.points):
                done[result.scenario] = result
    results = [done[point] for point in found.points]

    broken = [survey for survey in found.surveys if survey.failures(requirement)]
    show = terminal.print_evidence if arguments.verbose else terminal.print_failures
    show([Ruling.by_requirement(survey, requirement) for survey in broken])
    failed = _print_failures(results, requirement, arguments.verbose)
    missed = [result for result in results if not result.worst.history.of(events.Hit)]
    if missed:
        print("These were not reached again, or did not block, and count neither way:")
        _print_points(missed, arguments.verbose)
    landed = len(results) - len(missed)
    errors = sum(result.outcome is Outcome.CLEAN_ERROR for result in results)
    terminal.print_conclusion(
        f"{subject.name}, {kind}: {len(results)} points tried, {landed} landed, {failed} failed, "
        f"{errors} ended in a clean error"
        + (f"; {len(broken)} of its runs fail without the sweep's fault" if broken else "")
        + f" (requiring {requirement}, {time.monotonic() - began:.0f} s)",
        held=bool(landed) and not (failed or broken),
    )
    if arguments.out:
        rulings = [Ruling.by_requirement(result, requirement) for result in (*broken, *results)]
        with usage.writing_to(arguments.out):
            files.write(arguments.out, Run(rulings, requirement, time.monotonic() - began))
    if failed or broken:
        finds.advise(arguments.out, arguments.verbose)
    return Status.FAILED if failed or broken else Status.HELD if landed else Status.UNJUDGED
