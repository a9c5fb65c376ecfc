"""Turns scenarios into trials, and their histories into results."""

import concurrent.futures
import contextlib
import functools
import operator
import os
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from loaderproof import checkers
from loaderproof.harness.launcher import Launcher
from loaderproof.harness.spec import Script, TrialSpec
from loaderproof.model.history import History
from loaderproof.model.schedule import Scenario, Schedule, Subject
from loaderproof.model.verdict import Result, Trial
from loaderproof.model.workload import Workload

_MAX_DEFAULT_JOBS = 8

T = TypeVar("T")


class SubjectError(ValueError):
    """The subject can't be loaded."""


def import_path() -> tuple[str, ...]:
    """Where subjects are looked for: the working folder, then wherever this process would look."""
    return tuple(os.path.abspath(entry) for entry in ["", *sys.path])


def default_jobs() -> int:
    """Trials spend about half their time waiting."""
    return min(2 * len(os.sched_getaffinity(0)), _MAX_DEFAULT_JOBS)


def _what_decides_the_stream(workload: Workload) -> object:
    """Workloads that agree in this share a control. If that is wrong, further ones show it."""
    shape = (
        "workers epochs batches batch_size persistent break_after recreate iterable dataset random"
    )
    leftovers = workload.persistent and workload.break_after and workload.prefetch
    return operator.attrgetter(*shape.split())(workload), leftovers


class Runner:
    def __init__(self, *, namespaces: bool = True) -> None:
        if sys.platform != "linux":
            raise SubjectError(f"faults can be injected only on Linux, not on {sys.platform}")
        self._launcher = Launcher(namespaces=namespaces)
        self._floors: dict[Subject, float] = {}
        self._controls: dict[tuple[Subject, object, int], History] = {}
        self._admitting = threading.Lock()

    def close(self) -> None:
        self._launcher.close()

    def _history(self, subject: Subject, schedule: Schedule | None, seed: int) -> History:
        floor = self._floors.get(subject, 0)
        spec = TrialSpec(subject, schedule, seed, os.getcwd(), import_path(), floor)
        return self._launcher.run(spec)

    def run_command(
        self, subject: Subject, schedule: Schedule, seed: int, floor: float, patience: float
    ) -> History:
        spec = TrialSpec(subject, schedule, seed, os.getcwd(), (), floor, patience=patience)
        return self._launcher.run(spec)

    def run_script(self, script: Script) -> History:
        schedule = Schedule(Workload(), linger=1)
        return self._launcher.run(TrialSpec(None, schedule, 0, os.getcwd(), (), script=script))

    def admit(self, subject: Subject) -> None:
        """Check that the subject loads, and measure how long doing only that takes."""
        with self._admitting:
            if subject in self._floors:
                return
            history = self._history(subject, None, 0)
            if not history.of("ready"):
                reasons = [event.text for event in history.of("error", "stall")]
                reasons += history.stderr.strip().splitlines()[-1:] or ["the import ended Python"]
                raise SubjectError(f"can't load the {subject.kind} {subject.name}: {reasons[0]}")
            self._floors[subject] = history.events[-1].time

    def run_trial(self, subject: Subject, scenario: Scenario, seed: int) -> Trial:
        self.admit(subject)
        schedule = scenario.schedule
        history = self._history(subject, schedule, seed)
        controls = []
        workload = schedule.workload
        if (workload.random or workload.dataset) and history.of("fault") and history.of("batch"):
            fault_free = Schedule(workload)
            key = (subject, _what_decides_the_stream(workload), seed)
            if key not in self._controls:
                self._controls[key] = self._history(subject, fault_free, seed)
            controls.append(self._controls[key])
            if checkers.first_divergence(history, controls[0]) is not None:
                # The faults are to blame only if the subject is deterministic without them.
                controls += [self._history(subject, fault_free, seed) for _ in range(2)]
        return Trial(seed, history, checkers.judge(scenario, history, controls))

    def run(self, subject: Subject, scenario: Scenario, seeds: Sequence[int]) -> Result:
        trials = tuple(self.run_trial(subject, scenario, seed) for seed in seeds)
        return Result(subject, scenario, trials)

    def in_parallel(
        self, work: Sequence[Callable[[], T]], jobs: int
    ) -> Generator[tuple[int, T], None, None]:
        """Positions and results, as they come. Leaving early cancels all and closes the runner."""
        pool = concurrent.futures.ThreadPoolExecutor(jobs)
        try:
            futures = {pool.submit(item): position for position, item in enumerate(work)}
            for future in concurrent.futures.as_completed(futures):
                yield futures[future], future.result()
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            self.close()
            raise
        finally:
            pool.shutdown()

    def in_order(self, work: Sequence[Callable[[], T]], jobs: int) -> list[T]:
        with contextlib.closing(self.in_parallel(work, jobs)) as finishing:
            results = dict(finishing)
        return [results[position] for position in range(len(work))]

    def run_scripts(self, scripts: Sequence[Script], jobs: int) -> list[History]:
        return self.in_order([functools.partial(self.run_script, s) for s in scripts], jobs)

    def run_all(
        self, cases: Sequence[tuple[Subject, Scenario]], seeds: Sequence[int], jobs: int
    ) -> Generator[Result, None, None]:
        # The longest go first, so that none is left running alone at the end.
        ordered = sorted(cases, key=lambda case: -case[1].schedule.workload.epochs)
        work = [
            functools.partial(self.run_trial, *case, seed) for case in ordered for seed in seeds
        ]
        finished: list[list[Trial]] = [[] for _ in ordered]
        with contextlib.closing(self.in_parallel(work, jobs)) as finishing:
            for position, trial in finishing:
                trials = finished[position // len(seeds)]
                trials.append(trial)
                if len(trials) == len(seeds):
                    trials.sort(key=lambda trial: trial.seed)
                    yield Result(*ordered[position // len(seeds)], tuple(trials))
