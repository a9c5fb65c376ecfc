"""``loaderproof check``."""

import argparse
import contextlib
import time
from collections.abc import Sequence
from typing import Any

from loaderproof import scenarios
from loaderproof.cli import program, usage
from loaderproof.cli.usage import Status, UsageError
from loaderproof.harness.runner import Runner, default_jobs
from loaderproof.model.schedule import Scenario, Subject
from loaderproof.model.verdict import Outcome, Requirement, Result
from loaderproof.report import files, terminal

_OURS = [Subject("loader", "loaderproof:DataLoader"), Subject("monitor", "loaderproof:Monitor")]


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "check",
        help="inject faults into loaders, monitors or a program",
        epilog="With no --loader or --monitor, loaderproof's own are checked. Exit status: 0 all "
        "held, 1 a failure, 2 bad usage, 3 nothing failed but something could not be judged.",
        allow_abbrev=False,
    )
    for flag, text in {
        "--loader": "a callable with DataLoader's signature",
        "--monitor": "a function that takes one sample, or a class with sample()",
        "--compare-loader": "a loader to show alongside, without a say in the exit status",
        "--compare-monitor": "a monitor to show alongside, likewise",
    }.items():
        parser.add_argument(
            flag,
            action="append",
            default=[],
            type=usage.subject_name,
            metavar="MODULE:ATTR",
            help=text,
        )
    add = parser.add_argument
    add("--only", action="append", default=[], metavar="GLOB", help="scenarios, as in 'kill/*'")
    add("--trials", type=usage.positive, default=1, metavar="N", help="per scenario (default 1)")
    add("--seed", type=usage.seed, default=0, metavar="N", help="of the first trial (default 0)")
    usage.add_judging(parser, jobs="2 per core", out="write results.json and failures/ here")
    group = parser.add_argument_group("to check an unmodified program instead").add_argument
    group("--yes", action="store_true", help="run and kill it many times without asking")
    group("--harden", action="store_true", help="also show it under our loader")
    group("--batches", type=usage.positive, metavar="N", help="stop it after these (default 24)")
    group("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="as in: python train.py")
    parser.set_defaults(run=run)


def _subjects(loaders: Sequence[str], monitors: Sequence[str]) -> list[Subject]:
    return [Subject("loader", name) for name in loaders] + [Subject("monitor", m) for m in monitors]


def run_trials(
    subjects: list[Subject], selected: list[Scenario], seeds: range, jobs: int | None = None
) -> list[Result]:
    cases = [
        (sub, scenario) for scenario in selected for sub in subjects if sub.kind == scenario.kind
    ]
    results = {}
    with contextlib.closing(Runner()) as runner:
        for subject in subjects:
            runner.admit(subject)
        finishing = runner.run_all(cases, seeds, jobs or default_jobs())
        with terminal.progress(len(cases)) as advance, contextlib.closing(finishing):
            for result in finishing:
                results[result.subject, result.scenario] = result
                advance(result)
    return [results[case] for case in cases]


def conclude(results: list[Result], requirement: Requirement, seconds: float) -> Status:
    failed = sum(bool(result.failures(requirement)) for result in results)
    rest = [result.outcome for result in results if not result.failures(requirement)]
    unknown, absent = rest.count(Outcome.UNKNOWN), rest.count(Outcome.NOT_APPLICABLE)
    names = ", ".join(dict.fromkeys(result.subject.name for result in results))
    terminal.print_conclusion(
        f"{names}: {len(rest) - unknown - absent} held, {failed} failed, {unknown} unknown, "
        f"{absent} not applicable (requiring {requirement}, {seconds:.0f} s)",
        held=not failed and not unknown,
    )
    return Status.FAILED if failed else Status.UNJUDGED if unknown else Status.HELD


def _check_subjects(arguments: argparse.Namespace) -> tuple[list[Result], list[Subject]]:
    for flag in ("yes", "harden", "batches"):
        if getattr(arguments, flag):
            raise UsageError(
                f"--{flag} needs a command, as in 'check --{flag} … -- python train.py'"
            )
    judged = _subjects(arguments.loader, arguments.monitor) or _OURS
    compared = _subjects(arguments.compare_loader, arguments.compare_monitor)
    subjects = list(dict.fromkeys(compared + judged))
    scenarios.select(arguments.only, {subject.kind for subject in judged})
    selected = scenarios.select(arguments.only, {subject.kind for subject in subjects})
    usage.prepare_out(arguments.out)
    seeds = range(arguments.seed, arguments.seed + arguments.trials)
    return run_trials(subjects, selected, seeds, arguments.jobs), judged


def _check_command(arguments: argparse.Namespace) -> tuple[list[Result], list[Subject]]:
    dashes, *words = arguments.command
    if dashes != "--" or not words or not words[0]:
        raise UsageError("a command goes after '--', as in 'loaderproof check -- python train.py'")
    for name in ("loader", "monitor", "compare_loader", "compare_monitor", "jobs"):
        if getattr(arguments, name):
            raise UsageError(f"--{name.replace('_', '-')} can't be used with a command")
    usage.prepare_out(arguments.out)
    results = program.run_trials(arguments, words)
    return results, [results[0].subject]


def run(arguments: argparse.Namespace) -> Status:
    began = time.monotonic()
    results, judged = (_check_command if arguments.command else _check_subjects)(arguments)
    counted = [result for result in results if result.subject in judged]
    terminal.print_details(counted, arguments.require)
    terminal.print_scorecard(results)
    status = conclude(counted, arguments.require, time.monotonic() - began)
    if arguments.out:
        with usage.writing_to(arguments.out):
            files.write(arguments.out, results, arguments.require)
    return status
