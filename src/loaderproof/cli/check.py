"""``loaderproof check``."""

import argparse
import contextlib
import dataclasses
import shlex
import sys
import time
from pathlib import Path
from typing import Any

from loaderproof import scenarios
from loaderproof.cli import consent, judging, usage
from loaderproof.cli.usage import Status, UsageError
from loaderproof.gate import baseline_file, changes, extension, pyproject, referee
from loaderproof.gate import settings as project
from loaderproof.gate.recording import Recording
from loaderproof.gate.settings import Settings
from loaderproof.harness.runner import Runner, default_jobs
from loaderproof.messages import hint
from loaderproof.model.baseline import Baseline
from loaderproof.model.ruling import Ruling, Run
from loaderproof.model.schedule import Subject
from loaderproof.model.verdict import Result
from loaderproof.report import files, junit, page, summary, terminal

_RENDERERS = {"junit.xml": junit.render, "summary.md": summary.render, "report.html": page.render}
_HARDENING = shlex.join([sys.executable, "-m", "loaderproof", "run", "--"])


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
    add(
        "--trials",
        type=usage.positive,
        metavar="N",
        help="per scenario (default 1; to update, 2 to 12)",
    )
    add("--seed", type=usage.seed, metavar="N", help="of the first trial (default 0)")
    usage.add_extend(parser)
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
    values = {name: getattr(arguments, name) for name in project.NAMES}
    dashes, *words = arguments.command or ["--"]
    if arguments.command and (dashes != "--" or not words or not words[0]):
        raise UsageError("a command goes after '--', as in 'loaderproof check -- python train.py'")
    given = Settings.checked(values | {"command": words or None}, Path())
    settings = given.over(project.of_project())
    if settings.judged:
        return settings
    return dataclasses.replace(settings, loader=(usage.OUR_LOADER,), monitor=(usage.OUR_MONITOR,))


def _read_baseline(path: Path, settings: Settings) -> Baseline:
    known = (*scenarios.WITH_COMMANDS, *extension.load(settings.extend).scenarios)
    baseline, names = baseline_file.read(path), [scenario.name for scenario in known]
    for name in (name for name in baseline if name not in names):
        advice = hint(name, names, "it is left to pytest")
        print(f"{path}: the catalogue has no scenario {name!r}; {advice}", file=sys.stderr)
    return baseline


def _print_changes(path: Path, made: list[changes.Change], count: int) -> None:
    print(f"{path}: {len(made)} of {count} entries were added or changed")
    rows = []
    for change in sorted(made, key=lambda change: change.direction == "worse"):
        name = change.result.scenario.name
        if change.old and str(change.old) != str(change.new):
            rows.append((change.direction, name, f"{change.old} -> {change.new}"))
        rows += [("excuses", name, excuse) for excuse in change.excuses]
    terminal.print_rows(rows)
    print()


def _update_baseline(path: Path, results: list[Result]) -> list[Ruling]:
    with usage.writing_to(path, "--baseline"):
        made = baseline_file.update(path, results)
    _print_changes(path, made, len(results))
    return changes.rulings(results, made, baseline_file.read(path))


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
        return _read_baseline(path, settings)
    with usage.writing_to(path, "--baseline"):
        baseline_file.prepare(path)
    return None


def _check(arguments: argparse.Namespace, settings: Settings) -> list[Ruling]:
    for flag in ("yes", "harden", "batches"):
        if getattr(arguments, flag) and not settings.command:
            raise UsageError(
                f"--{flag} needs a command, as in 'check --{flag} … -- python train.py'"
            )
    judged, path, updating = settings.judged, settings.baseline, arguments.update_baseline
    subjects = list(dict.fromkeys(settings.compared + judged))
    if arguments.harden:
        subjects.append(Subject("command", f"{_HARDENING} {settings.command}"))
    settings.select(judged)  # a glob that only a compared subject matches is a mistake too
    selected = settings.select(subjects)
    baseline = _open_baseline(settings, updating=updating)
    usage.prepare_out(settings.out)

    if not (
        arguments.loader or arguments.monitor or arguments.command or project.of_project().judged
    ):
        source = pyproject.nearest(Path.cwd()) or "a pyproject.toml"
        print(f"Checking loaderproof's own, as no flag or {source} names yours", file=sys.stderr)

    runs = len(subjects) * (2 + len(selected) * len(settings.seeds()))
    consent.confirm(judged[0], f"at least {runs}" if path else str(runs), arguments.yes)

    jobs = settings.jobs or default_jobs()
    with contextlib.closing(Runner()) as runner:
        if updating and not arguments.trials:  # the table's trials are too few to show a race
            cases = judging.admitted_cases(runner, subjects, selected)
            recording = Recording(runner, cases, settings.seeds())
            with terminal.heartbeat(recording.describe):
                results = recording.run(jobs)
        else:
            results = judging.run_trials(runner, subjects, selected, settings.seeds(), jobs)
        counted = [result for result in results if result.subject in judged]
        if path and updating:
            rulings = _update_baseline(path, counted)
        elif baseline is not None:
            with terminal.heartbeat(lambda: "running again what differs from the baseline"):
                rulings = referee.Referee(runner, baseline).rule_on_all(counted, jobs)
        else:
            rulings = [Ruling.by_requirement(result, settings.requirement) for result in counted]
    in_turn = iter(rulings)
    return [
        next(in_turn)
        if result.subject in judged
        else Ruling.by_requirement(result, settings.requirement).without_a_say()
        for result in results
    ]


def run(arguments: argparse.Namespace) -> Status:
    began, settings = time.monotonic(), _settings(arguments)
    rulings = _check(arguments, settings)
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
