"""Injects one kind of fault at every point that a loader passes, one trial for each."""

import contextlib
import dataclasses
import fnmatch
import functools
import typing
from collections.abc import Collection, Generator, Sequence
from typing import Any

from loaderproof.faults.signals import kill
from loaderproof.faults.steps import after_batch, at, scenario
from loaderproof.faults.storage import FailRead
from loaderproof.faults.surveys import CountReads
from loaderproof.faults.trapping import FOR_GOOD, ONCE
from loaderproof.faults.waits import AWAIT_QUIET, pause
from loaderproof.harness.inject.lineboard import OUTSIDE_PYTHON
from loaderproof.harness.runner import Runner
from loaderproof.model import events
from loaderproof.model.action import Step
from loaderproof.model.schedule import Pinpoint, Scenario, Subject, SweepKind
from loaderproof.model.verdict import Finding, Outcome, Requirement, Result, Trial
from loaderproof.model.workload import HabitName, StartMethod
from loaderproof.scenarios.kills import BACKLOG

DEFAULT_VISITS: dict[SweepKind, int] = {
    "interrupt": 1,
    "eintr": 2,
    "kill": 2,
    "errno": 2,
    "read": 1000,
}
# Which sites a run passes depends a little on timing.
_SURVEYS = 2
_TRIES_TO_LAND = 5

# Short runs that between them take a loader through all its states.
_RUNS: dict[str, tuple[tuple[Step, ...], dict[str, Any]]] = {
    "epoch": ((), {}),
    "break": ((), {"break_after": 2}),
    "recovery": ((after_batch(1, AWAIT_QUIET, kill("worker")),), {"batches": 8}),
    "persistent": ((), {"persistent": True, "epochs": 2, "break_after": 2}),
    "bytes": ((), {"payload": "bytes", "sample_bytes": 128 * 1024, "custom_collate": True}),
    "backlog": ((after_batch(1, pause(0.3)),), {**BACKLOG, "batches": 24}),
    "file-system": ((), {"sharing": "file_system"}),
    "iterable": ((), {"iterable": True}),
    "helpers": (
        (after_batch(1, AWAIT_QUIET, kill("helpers")), after_batch(2, AWAIT_QUIET, kill("worker"))),
        {"batches": 10},
    ),
    "habits": (
        (),
        {
            "habits": ("cache-file", "temp-file", "aliased-arrays", "odd-layouts", "own-generator"),
            "break_after": 4,
        },
    ),
}
_FOR_KIND: dict[SweepKind, dict[str, Any]] = {
    "interrupt": {"catches_interrupt": True},  # so that what it leaks can be counted
    "eintr": {"handles": ("SIGWINCH",), "sample_seconds": 0.005},
    "kill": {"random": True},
    "errno": {},
    "read": {"random": True},
}
_FOR_METHOD = {"spawn": {"workers": 1}}  # each imports torch, which is most of a trial
_FORK_ONLY = {"habits"}  # the lines that it adds are the same under any start method
_FAULTS = {
    "interrupt": "Ctrl+C",
    "eintr": "A signal",
    "kill": "SIGKILL",
    "errno": "A shortage",
    "read": "EIO",
}


@dataclasses.dataclass(frozen=True)
class Survey:
    """What the fault-free surveys found."""

    points: list[Scenario]
    surveys: list[Result]


def _run_named(
    name: str, method: StartMethod, pinpoint: Pinpoint, habits: Sequence[HabitName] = ()
) -> Scenario:
    (steps, workload), kind = _RUNS[name], pinpoint.kind
    if kind == "read":
        fault = FailRead(FOR_GOOD if pinpoint.lasting else ONCE, spared=pinpoint.visit - 1)
        steps = (at("start", fault if pinpoint.site else CountReads()), *steps)
        habits = [*habits, "stored-data"]
    workload = {**workload, "habits": tuple(sorted({*workload.get("habits", ()), *habits}))}
    title = name if method == "fork" else f"{method}-{name}"
    where = pinpoint.site + (f", visit {pinpoint.visit}" if pinpoint.visit > 1 else "")
    where += ", lasting" if pinpoint.lasting else ""
    summary = f"{_FAULTS[kind]} at {where}" if where else "The run that the sweep injects into"
    plain = scenario(
        f"{kind}/{title}/{where}".rstrip("/"),
        summary,
        *steps,
        start_method=method,
        **{"batches": 6, **workload, **_FOR_KIND[kind], **_FOR_METHOD.get(method, {})},
    )
    schedule = dataclasses.replace(plain.schedule, pinpoint=pinpoint, best_effort=True)
    recoverable = kind not in ("errno", "read") and not schedule.workload.ends_in_error
    return dataclasses.replace(plain, schedule=schedule, recoverable=recoverable, listed=False)


def plainest_survey(kind: SweepKind) -> Scenario:
    return _run_named("epoch", "fork", Pinpoint(kind))


def _run_of(point: Scenario) -> str:
    return point.name.split("/")[1]


def _most_visits(trials: Sequence[Trial]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for event in (e for trial in trials for e in trial.history.of(events.Sites)):
        counts |= {site: max(counts.get(site, 0), n) for site, n in event.visits.items()}
    return counts


class Sweep:
    def __init__(
        self,
        runner: Runner,
        subject: Subject,
        kind: SweepKind,
        jobs: int,
        habits: Sequence[HabitName] = (),
    ) -> None:
        self._habits = habits
        self._runner = runner
        self._subject = subject
        self._kind = kind
        self._jobs = jobs
        self._known: dict[object, set[str]] = {}  # what goes wrong in a run anyway

    def survey(self, visits: int, only: Sequence[str], methods: Collection[StartMethod]) -> Survey:
        """A site belongs to the first run that passes it so many times. Fork's come first."""
        runs = {
            (name, method): _run_named(name, method, Pinpoint(self._kind), self._habits)
            for method in typing.get_args(StartMethod)
            if method in methods
            for name in _RUNS
            if method == "fork" or name not in _FORK_ONLY
        }
        cases = [(self._subject, run) for run in runs.values()]
        with contextlib.closing(
            self._runner.run_all(cases, [0] * _SURVEYS, self._jobs)
        ) as finishing:
            surveys = {result.scenario: result for result in finishing}
        points, seen = [], set()
        for (name, method), run in runs.items():
            trials = surveys[run].trials
            self._known[_run_of(run)] = {
                finding.signature for trial in trials for finding in trial.findings
            }
            for site, count in _most_visits(trials).items():
                # Calls that have no line are other calls under another method.
                place = site, method if site.endswith(OUTSIDE_PYTHON) else None
                for visit in range(1, min(count, visits) + 1):
                    if (place, visit) not in seen or self._kind == "read":  # which has no line
                        seen.add((place, visit))
                        pins = self._pinpoints(site, visit)
                        points += [_run_named(name, method, pin, self._habits) for pin in pins]
        wanted = [p for p in points if any(fnmatch.fnmatchcase(p.name, g) for g in only or "*")]
        return Survey(wanted, [surveys[run] for run in runs.values()])

    def _pinpoints(self, site: str, visit: int) -> list[Pinpoint]:
        modes = (False, True) if self._kind in ("errno", "read") else (False,)
        return [Pinpoint(self._kind, site, visit, mode) for mode in modes]

    def _land(self, point: Scenario) -> Result:
        """Only a trial in which nothing at all happened is run again."""
        for _ in range(_TRIES_TO_LAND):
            result = self._try(point)
            outcomes = {finding.outcome for finding in result.worst.findings}
            if result.worst.history.of(events.Hit, events.Unavailable) or outcomes != {
                Outcome.UNKNOWN
            }:
                break
        return result

    def _try(self, point: Scenario) -> Result:
        trial = self._runner.run_trial(self._subject, point, 0)
        known = self._known[_run_of(point)]

        def is_its_own(finding: Finding) -> bool:
            is_known = finding.signature in known
            return not is_known or finding.outcome is Outcome.UNKNOWN

        findings = tuple(filter(is_its_own, trial.findings))
        return Result(self._subject, point, (Trial(trial.seed, trial.history, findings),))

    def run(self, points: Sequence[Scenario]) -> Generator[Result, None, None]:
        work = [functools.partial(self._land, point) for point in points]
        with contextlib.closing(self._runner.in_parallel(work, self._jobs)) as finishing:
            for _, result in finishing:
                yield result


def by_signature(results: Sequence[Result], requirement: Requirement) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        for trial in result.failures(requirement)[:1]:
            name = trial.findings[0].signature
            groups.setdefault(name, []).append(result)
    return groups
