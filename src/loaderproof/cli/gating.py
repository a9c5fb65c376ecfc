"""What ``check`` and ``resume`` share: from chosen scenarios to rulings, files and a status."""

import argparse
import contextlib
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from loaderproof import scenarios
from loaderproof.cli import consent, judging, usage
from loaderproof.cli.usage import Status, UsageError
from loaderproof.gate import baseline_file, changes, extension, inheritance, referee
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


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--only", action="append", default=[], metavar="GLOB", help="scenarios, as in 'kill/*'")
    add(
        "--trials",
        type=usage.positive,
        metavar="N",
        help="per scenario (default 1; to update, 2 to 12)",
    )
    add("--yes", action="store_true", help="run and kill a program many times without asking")
    usage.add_verbose(parser)
    group = parser.add_argument_group("as a regression gate").add_argument
    group("--baseline", type=Path, metavar="FILE", help="fail only on what is worse than this")
    group("--update-baseline", action="store_true", help="write what is found into it")


def command_of(arguments: argparse.Namespace, example: str) -> list[str]:
    dashes, *words = arguments.command or ["--"]
    if arguments.command and (dashes != "--" or not words or not words[0]):
        raise UsageError(f"a command goes after '--', as in 'loaderproof {example}'")
    return words


def _read_baseline(path: Path, settings: Settings) -> Baseline:
    known = (*scenarios.WITH_PROGRAMS, *extension.load(settings.extend).scenarios)
    baseline, names = baseline_file.read(path), [scenario.name for scenario in known]
    for name in (name for name in baseline if name.partition("@")[0] not in names):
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


def _open_baseline(
    settings: Settings, judged: Sequence[Subject], *, updating: bool
) -> Baseline | None:
    """Ahead of the trials, so that a bad path costs none. One to be updated is only prepared."""
    if not (path := settings.baseline):
        if updating:
            raise UsageError(
                "--update-baseline needs --baseline FILE, or one in [tool.loaderproof]"
            )
        return None
    referee.check_subjects(judged)
    if not updating:
        return _read_baseline(path, settings)
    with usage.writing_to(path, "--baseline"):
        baseline_file.prepare(path)
    return None


def _rule(
    arguments: argparse.Namespace,
    settings: Settings,
    subjects: Sequence[Subject],
    judged: Sequence[Subject],
    notice: str,
) -> tuple[list[Ruling], list[str]]:
    """With the notes on what the trials could not show."""
    path, updating = settings.baseline, arguments.update_baseline
    settings.select(judged)  # a glob that only a compared subject matches is a mistake too
    selected = settings.select(subjects)
    baseline = _open_baseline(settings, judged, updating=updating)
    usage.prepare_out(settings.out)
    if notice:  # only now, since bad usage gets one line
        print(notice, file=sys.stderr)
    runs = len(subjects) * consent.runs(selected, settings.seeds())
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
        rulings = [
            next(in_turn)
            if result.subject in judged
            else Ruling.by_requirement(result, settings.requirement).without_a_say()
            for result in results
        ]
        with terminal.heartbeat(lambda: "running torch's loader where this one has failed"):
            rulings = inheritance.mark(runner, rulings, settings.seed or 0, jobs)
        return rulings, [note for subject in judged for note in runner.notes_on(subject)]


def run(
    arguments: argparse.Namespace,
    settings: Settings,
    subjects: Sequence[Subject],
    judged: Sequence[Subject],
    notice: str = "",
) -> Status:
    """All ``subjects`` are shown, and those that are ``judged`` decide."""
    began = time.monotonic()
    rulings, notes = _rule(arguments, settings, subjects, judged, notice)
    baseline = str(settings.baseline) if settings.baseline else None
    whole = Run(rulings, settings.requirement, time.monotonic() - began, baseline, notes)
    if arguments.verbose:
        terminal.print_evidence(rulings)
    terminal.print_scorecard(rulings, verbose=arguments.verbose)
    terminal.print_failures(rulings)
    if baseline:
        terminal.print_news(whole)
    status = judging.conclude(whole)
    # The screen holds only a part of the evidence, and the run may have taken long.
    if out := settings.out or (_spare_folder() if status is Status.FAILED else None):
        with usage.writing_to(out):
            files.write(out, whole)
            for name, render in _RENDERERS.items():
                files.write_text(out / name, render(whole))
        terminal.print_advice(f"The evidence is in {out / 'report.html'}")
    return status


def _spare_folder() -> Path | None:
    with contextlib.suppress(OSError):
        folder = Path(tempfile.mkdtemp(prefix="loaderproof-results-"))
        files.prepare(folder / "failures")
        return folder
    return None
