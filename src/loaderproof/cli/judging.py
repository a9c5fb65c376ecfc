"""What ``check`` and ``replay`` share: running scenarios, and ending on their rulings."""

import contextlib
import sys
from collections.abc import Sequence

from loaderproof.cli.usage import Status
from loaderproof.harness.runner import Runner
from loaderproof.model.ruling import Run, Standing
from loaderproof.model.schedule import Scenario, Subject
from loaderproof.model.verdict import Result
from loaderproof.report import brief, terminal
from loaderproof.report.markup import printable

_STATUSES = {Standing.FAILED: Status.FAILED, Standing.UNJUDGED: Status.UNJUDGED}


def admitted_cases(
    runner: Runner, subjects: Sequence[Subject], selected: Sequence[Scenario]
) -> list[tuple[Subject, Scenario]]:
    cases = [(s, scenario) for scenario in selected for s in subjects if s.kind == scenario.kind]
    for subject in subjects:
        runner.admit(subject)
    for subject, scenario in cases:
        for note in runner.admit(subject, scenario.schedule):
            print(printable(note), file=sys.stderr)  # in time to stop it, and again at the end
    return cases


def run_trials(
    runner: Runner,
    subjects: Sequence[Subject],
    selected: Sequence[Scenario],
    seeds: range,
    jobs: int,
) -> list[Result]:
    cases = admitted_cases(runner, subjects, selected)
    results = {}
    finishing = runner.run_all(cases, seeds, jobs)
    with terminal.progress(len(cases)) as advance, contextlib.closing(finishing):
        for result in finishing:
            results[result.subject, result.scenario] = result
            advance(result)
    return [results[case] for case in cases]


def conclude(run: Run, advice: str | None = None) -> Status:
    terminal.print_advice(*run.notes)
    terminal.print_conclusion(run.conclusion, held=run.standing is Standing.HELD)
    terminal.print_advice(brief.next_step(run) if advice is None else advice)
    return _STATUSES.get(run.standing, Status.HELD)
