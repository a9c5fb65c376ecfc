"""Runs the trials for a baseline, and spends them where they teach the most.

A scenario that fails or varies gets more trials than a clean one, and a costly one half as many.
Each entry records its number of trials, so a short record only makes the gate look longer later.
"""

import dataclasses
import threading
import time
from collections.abc import Sequence

from loaderproof.harness.runner import Runner
from loaderproof.model.baseline import SLOW, is_out_of_reach, symptoms_of
from loaderproof.model.schedule import Scenario, Subject
from loaderproof.model.verdict import Outcome, Result, Trial

SECONDS = 240  # after which no further trial starts
_CLEAN, _STEADY, _VARIED = 4, 6, 12  # trials
_MANY_EPOCHS = 50


def is_costly(scenario: Scenario) -> bool:
    """It imports torch afresh, or starts hundreds of workers."""
    workload = scenario.schedule.workload
    is_cold = scenario.schedule.cold or workload.settings.start_method != "fork"
    return is_cold or workload.trainer.epochs >= _MANY_EPOCHS


@dataclasses.dataclass
class _Case:
    subject: Subject
    scenario: Scenario
    started: int = 0
    trials: list[Trial] = dataclasses.field(default_factory=list)
    wanted: int = 1

    def add(self, trial: Trial) -> None:
        self.trials.append(trial)
        courses = {frozenset(symptoms_of(each) - {SLOW}) for each in self.trials}
        is_clean = all(each.outcome in (Outcome.RECOVERED, Outcome.SLOW) for each in self.trials)
        wanted = _VARIED if len(courses) > 1 else _CLEAN if is_clean else _STEADY
        self.wanted = wanted // 2 if is_costly(self.scenario) else wanted
        if all(is_out_of_reach(t) or t.outcome is Outcome.NOT_APPLICABLE for t in self.trials):
            self.wanted = 1


class Recording:
    """Every case gets all of ``seeds``, however long that takes, and then the seeds after them."""

    def __init__(
        self, runner: Runner, cases: Sequence[tuple[Subject, Scenario]], seeds: range
    ) -> None:
        self._runner = runner
        self._cases = [_Case(*case) for case in cases]
        self._seeds = seeds
        self._lock = threading.Lock()
        self._began = time.monotonic()

    def describe(self) -> str:
        count, seconds = sum(len(c.trials) for c in self._cases), time.monotonic() - self._began
        return f"{count} trials of {len(self._cases)} scenarios in {seconds:.0f} s"

    def _neediest(self) -> _Case | None:
        has_time = time.monotonic() - self._began < SECONDS
        least = len(self._seeds)
        needy = [c for c in self._cases if c.started < max(least, c.wanted if has_time else 0)]

        def urgency(case: _Case) -> tuple[float, ...]:
            # A second trial is what shows that a scenario varies. The longest go first.
            epochs = case.scenario.schedule.workload.trainer.epochs
            return min(case.started, max(least, 2)), case.started / case.wanted, -epochs

        return min(needy, key=urgency, default=None)

    def _run_one(self) -> None:
        """The choice is made only now, so that it rests on every trial that has ended."""
        with self._lock:
            if (case := self._neediest()) is None:
                return
            seed = (self._seeds.start + case.started) % 2**64
            case.started += 1
        trial = self._runner.run_trial(case.subject, case.scenario, seed)
        with self._lock:
            case.add(trial)

    def run(self, jobs: int) -> list[Result]:
        most = len(self._cases) * max(_VARIED, len(self._seeds))
        while self._neediest():
            self._runner.in_order([self._run_one] * most, jobs)
        return [
            Result(case.subject, case.scenario, tuple(sorted(case.trials, key=lambda t: t.seed)))
            for case in self._cases
        ]
