"""Runs generated schedules, and turns each new kind of failure into a small, confirmed one."""

import collections
import dataclasses
import functools
import math
import re
import threading
import time
from collections.abc import Callable, Iterator

from loaderproof.harness.runner import Runner
from loaderproof.model import events
from loaderproof.model.schedule import Scenario, Subject
from loaderproof.model.verdict import Failure, Outcome, Requirement, Trial
from loaderproof.search import shrinking
from loaderproof.search.sketch import Sketch, build

_SHRINK_SECONDS = 90  # a hang that is also a race could take a quarter of an hour


@dataclasses.dataclass
class Tally:
    schedules: int = 0
    judged: int = 0  # a fault landed, or it failed anyway
    several_landed: int = 0
    failed: int = 0
    signatures: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)


class Fuzzer:
    def __init__(
        self,
        runner: Runner,
        subject: Subject,
        requirement: Requirement,
        cold_trials: int,
        on_find: Callable[[Failure, list[str]], None],
        checkers: tuple[str, ...] = (),
    ) -> None:
        self.tally = Tally()
        self._runner = runner
        self._subject = subject
        self._requirement = requirement
        self._cold_trials = cold_trials
        self._on_find = on_find
        self._build = functools.partial(build, checkers=checkers)
        self._fewest_faults: dict[str, int] = {}  # by signature
        self._lock = threading.Lock()

    def run(self, sketches: Iterator[Sketch], seconds: float, jobs: int) -> None:
        """Failures that are being shrunk when the time is up are finished."""
        deadline = time.monotonic() + seconds

        def search() -> None:
            while time.monotonic() < deadline:
                with self._lock:
                    sketch = next(sketches, None)
                if sketch is None:
                    return
                self._try(sketch)

        self._runner.in_order([search] * jobs, jobs)

    def _symptoms(self, scenario: Scenario, trial: Trial) -> dict[str, Trial]:
        """Every finding counts, so that a bug that is always there can't hide another."""
        must_recover = self._requirement == "recovery" and scenario.recoverable
        found = {}
        for finding in trial.findings:
            if finding.outcome.is_unsafe or (
                must_recover and finding.outcome is Outcome.CLEAN_ERROR
            ):
                found[finding.signature] = trial.led_by(finding)
        return found

    def _try(self, sketch: Sketch) -> None:
        scenario = self._build(sketch)
        trial = self._runner.run_trial(self._subject, scenario, sketch.seed)
        symptoms = self._symptoms(scenario, trial)
        unreached = len(trial.history.of(events.Missed, events.Absent, events.Unavailable))
        with self._lock:
            tally = self.tally
            tally.schedules += 1
            has_landed = trial.history.has(events.Fault)
            tally.judged += has_landed or bool(symptoms)
            tally.several_landed += has_landed and len(scenario.schedule.steps) - unreached > 1
            tally.failed += bool(symptoms)
            # A race may not have shrunk, and a smaller case of it is then worth another go.
            faults = len(scenario.schedule.steps)
            new = [name for name in symptoms if faults < self._fewest_faults.get(name, math.inf)]
            self._fewest_faults |= dict.fromkeys(new, 0)  # while it is being pursued
            tally.signatures.update(symptoms.keys())
        for name in new:
            failure, notes = self._pursue(name, sketch, symptoms[name])
            with self._lock:
                self._fewest_faults[name] = len(failure.scenario.schedule.steps)
                self._on_find(failure, notes)

    def _pursue(self, name: str, sketch: Sketch, first: Trial) -> tuple[Failure, list[str]]:
        """The smallest failure, whose hits are cold unless it showed only warm; and notes."""
        title = "fuzz/" + "-".join(re.findall(r"[A-Za-z]+", name)).lower()
        examples, deadline = {sketch: first}, time.monotonic() + _SHRINK_SECONDS

        def showing(scenario: Scenario) -> Trial | None:
            trial = self._runner.run_trial(self._subject, scenario, sketch.seed)
            return self._symptoms(scenario, trial).get(name)

        def shows(candidate: Sketch) -> bool:
            if time.monotonic() > deadline:
                return False
            if trial := showing(self._build(candidate)):
                examples[candidate] = trial
            return trial is not None

        smallest = shrinking.shrink(sketch, shows)
        warm = self._build(smallest, title)
        cold = dataclasses.replace(warm, schedule=dataclasses.replace(warm.schedule, cold=True))
        hits = list(filter(None, (showing(cold) for _ in range(self._cold_trials))))
        subject, requirement = self._subject, self._requirement
        if hits:
            failure = Failure(subject, cold, requirement, len(hits), self._cold_trials, hits[0])
        else:
            failure = Failure(subject, warm, requirement, 1, 1, examples[smallest])
        unusual = ", ".join(f"{k}={v!r}" for k, v in warm.schedule.workload.unusual.items())
        return failure, [
            f"faults: {len(warm.schedule.steps)}, shrunk from {len(build(sketch).schedule.steps)}",
            f"workload: {unusual or 'the default'}",
            f"confirmed cold: {len(hits)} of {self._cold_trials}",
        ]
