"""``loaderproof check``."""

import argparse
import contextlib
import dataclasses
import functools
import sys
import time
from pathlib import Path
from typing import Any

from loaderproof import scenarios
from loaderproof.cli import judging, program, usage
from loaderproof.cli.usage import Status, UsageError
from loaderproof.gate import baseline_file, referee
from loaderproof.gate import settings as project
from loaderproof.gate.settings import Settings
from loaderproof.harness.runner import Runner, default_jobs
from loaderproof.messages import hint
from loaderproof.model.baseline import Baseline
from loaderproof.model.ruling import Ruling, Run
from loaderproof.model.verdict import Result
from loaderproof.report import files, junit, page, summary, terminal

_TRIALS_FOR_A_BASELINE = 10
_RENDERERS = {"junit.xml": junit.render, "summary.md": summary.render, "report.html": page.render}
_ONLY_FOR_SUBJECTS = (
    *("loader", "monitor", "compare_loader", "compare_monitor"),
    *("jobs", "baseline", "update_baseline"),
)


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "check",
        help="inject faults into loaders, monitors or a program",
        epilog="[tool.loaderproof] in pyproject.toml supplies what the options leave open. If "
        "neither names a subject, loaderproof's own are checked. Exit status: 0 all held, 1 a "
        "failure, 2 bad usage, 3 nothing failed but something could not be judged.",
        allow_abbrev=False,
    )
    for flag, text in {
        "--loader": "a callable with DataLoader's signature",
        "--monitor": "a function that takes one sample, or a class with sample()",
        "--compare-loader": "a loader to show alongside, without a say in the exit status",
        "--compare-monitor": "a monitor to show alongside, likewise",
    }.items():
        parser.add_argument(
            flag, action="append", type=usage.subject_name, metavar="MODULE:ATTR", help=text
        )
    add = parser.add_argument
    add("--only", action="append", default=[], metavar="GLOB", help="scenarios, as in 'kill/*'")
    add("--trials", type=usage.positive, metavar="N", help="per scenario (default 1; to update 10)")
    add("--seed", type=usage.seed, metavar="N", help="of the first trial (default 0)")
    out = "write JSON, JUnit XML, Markdown, HTML and failures/ here"
    usage.add_judging(parser, jobs="2 per core", out=out)
    group = parser.add_argument_group("as a regression gate").add_argument
    group("--baseline", type=Path, metavar="FILE", help="fail only on what is worse than this")
    group("--update-baseline", action="store_true", help="write what is found into it")
    group = parser.add_argument_group("to check an unmodified program instead").add_argument
    group("--yes", action="store_true", help="run and kill it many times without asking")
    group("--harden", action="store_true", help="also show it under our loader")
    group("--batches", type=usage.positive, metavar="N", help="stop it after these (default 24)")
    group("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="as in: python train.py")
    parser.set_defaults(run=run, require=None)


def _settings(arguments: argparse.Namespace) -> Settings:
    given = Settings.checked({name: getattr(arguments, name) for name in project.NAMES}, Path())
    if arguments.command:
        return given
    settings = given.over(project.of_project())
    if settings.judged:
        return settings
    return dataclasses.replace(settings, loader=(usage.OUR_LOADER,), monitor=(usage.OUR_MONITOR,))


def _read_baseline(path: Path) -> Baseline:
    baseline, names = baseline_file.read(path), [scenario.name for scenario in scenarios.CATALOGUE]
    for name in (name for name in baseline if name not in names):
        advice = hint(name, names, "it is left to pytest")
        print(f"{path}: the catalogue has no scenario {name!r}; {advice}", file=sys.stderr)
    return baseline


def _update_baseline(path: Path, results: list[Result]) -> Baseline:
    with usage.writing_to(path, "--baseline"):
        changes = baseline_file.update(path, results)
    print(f"{path}: {len(changes)} of {len(results)} entries were added or changed")
    terminal.print_rows([(name, str(old), "->", str(new)) for name, old, new in changes if old])
    return baseline_file.read(path)


def _rule(result: Result, settings: Settings, judge: referee.Referee | None) -> Ruling:
    plain = Ruling.by_requirement(result, settings.requirement)
    if result.subject not in settings.judged:
        return plain.without_a_say()
    return judge.rule(result) if judge else plain


def _open_baseline(settings: Settings, *, updating: bool) -> Baseline | None:
    """Ahead of the trials, so that a bad path costs none. One to be updated is only prepared."""
    if not (path := settings.baseline):
        if updating:
            raise UsageError(
                "--update-baseline needs --baseline FILE, or one in [tool.loaderproof]"
            )
        return None
    referee.check_subjects(settings.judged)
    if not updating:
        return _read_baseline(path)
    with usage.writing_to(path, "--baseline"):
        baseline_file.prepare(path)
    return None


def _check_subjects(arguments: argparse.Namespace, settings: Settings) -> list[Ruling]:
    for flag in ("yes", "harden", "batches"):
        if getattr(arguments, flag):
            raise UsageError(
                f"--{flag} needs a command, as in 'check --{flag} … -- python train.py'"
            )
    judged, path, updating = settings.judged, settings.baseline, arguments.update_baseline
    subjects = list(dict.fromkeys(settings.compared + judged))
    scenarios.select(settings.only, {subject.kind for subject in judged})
    selected = scenarios.select(settings.only, {subject.kind for subject in subjects})
    baseline = _open_baseline(settings, updating=updating)
    usage.prepare_out(settings.out)

    # The table's number of trials is for the gate, and too few to show a race.
    trials = arguments.trials or max(settings.trials or 1, _TRIALS_FOR_A_BASELINE * updating)
    jobs = settings.jobs or default_jobs()
    with contextlib.closing(Runner()) as runner:
        results = judging.run_trials(runner, subjects, selected, settings.seeds(trials), jobs)
        if path and updating:
            baseline = _update_baseline(path, [r for r in results if r.subject in judged])
        judge = None if baseline is None else referee.Referee(runner, baseline)
        work = [functools.partial(_rule, result, settings, judge) for result in results]
        with terminal.heartbeat(lambda: "running again what differs from the baseline"):
            return runner.in_order(work, jobs)


def _check_command(arguments: argparse.Namespace, settings: Settings) -> list[Ruling]:
    dashes, *words = arguments.command
    if dashes != "--" or not words or not words[0]:
        raise UsageError("a command goes after '--', as in 'loaderproof check -- python train.py'")
    for name in _ONLY_FOR_SUBJECTS:
        if getattr(arguments, name):
            raise UsageError(f"--{name.replace('_', '-')} can't be used with a command")
    usage.prepare_out(settings.out)
    return program.check(arguments, words, settings)


def run(arguments: argparse.Namespace) -> Status:
    began, settings = time.monotonic(), _settings(arguments)
    rulings = (_check_command if arguments.command else _check_subjects)(arguments, settings)
    baseline = str(settings.baseline) if settings.baseline else None
    whole = Run(rulings, settings.requirement, time.monotonic() - began, baseline)
    terminal.print_details(rulings)
    terminal.print_scorecard(rulings)
    if baseline:
        terminal.print_news(whole)
    status = judging.conclude(whole)
    if settings.out:
        with usage.writing_to(settings.out):
            files.write(settings.out, whole)
            for name, render in _RENDERERS.items():
                files.write_text(settings.out / name, render(whole))
    return status
