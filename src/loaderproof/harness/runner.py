"""Turns scenarios into trials, and their histories into results."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import operator
import os
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from loaderproof import checkers
from loaderproof.harness.launcher import Launcher
from loaderproof.harness.limits import ROOMY, Limits
from loaderproof.harness.slots import Slots, default_jobs
from loaderproof.harness.spec import Script, TrialSpec
from loaderproof.model.history import History
from loaderproof.model.schedule import Scenario, Schedule, Subject
from loaderproof.model.verdict import Result, Trial
from loaderproof.model.workload import Workload

__all__ = ["TORCH", "Runner", "SubjectError", "default_jobs", "import_path"]

TORCH = Subject("loader", "torch.utils.data:DataLoader")

T = TypeVar("T")


class SubjectError(ValueError):
    """The subject can't be loaded."""


def import_path() -> tuple[str, ...]:
    """Where subjects are looked for: the working folder, then wherever this process would look."""
    return tuple(os.path.abspath(entry) for entry in ["", *sys.path])


def _what_decides_the_stream(workload: Workload) -> object:
    """Workloads that agree in this share a control. If that is wrong, further ones show it."""
    shape = "workers epochs batches batch_size persistent break_after recreate iterable factory"
    fields = workload.fields
    leftovers = fields["persistent"] and fields["break_after"] and fields["prefetch"]
    return operator.itemgetter(*shape.split(), "random", "habits")(fields), leftovers


class Runner:
    limits: Limits | None = None  # in place of the usual ones, for every trial

    def __init__(self, *, namespaces: bool = True) -> None:
        if sys.platform != "linux":
            raise SubjectError(f"faults can be injected only on Linux, not on {sys.platform}")
        self._launcher = Launcher(namespaces=namespaces)
        self._floors: dict[Subject, float] = {}
        self._controls: dict[tuple[Subject, object, int], History] = {}
        self._admitting = threading.Lock()
        self._thread = threading.local()  # has ``slots`` in the threads of ``in_parallel``

    def close(self) -> None:
        self._launcher.close()

    def _launch(self, spec: TrialSpec, limits: Limits) -> History:
        limits = (self.limits or limits).within_what_is_free()
        slots: Slots | None = getattr(self._thread, "slots", None)
        if slots is None or spec.schedule is None:  # others wait for an admission, slots in hand
            return self._launcher.run(spec, limits, lambda: None)
        slots.take()
        return self._launcher.run(spec, limits, slots.give_up)

    def _history(self, subject: Subject, schedule: Schedule | None, seed: int) -> History:
        floor = self._floors.get(subject, 0)
        spec = TrialSpec(subject, schedule, seed, os.getcwd(), import_path(), floor)
        return self._launch(
            spec, ROOMY if schedule and schedule.workload.dataset.factory else Limits()
        )

    def observe(self, subject: Subject, schedule: Schedule, seed: int = 0) -> History:
        """One trial, not yet judged."""
        self.admit(subject)
        return self._history(subject, schedule, seed)

    def run_command(
        self, subject: Subject, schedule: Schedule, seed: int, floor: float, patience: float
    ) -> History:
        """``floor`` is how long it takes with no fault."""
        spec = TrialSpec(subject, schedule, seed, os.getcwd(), (), floor, patience=patience)
        return self._launch(spec, dataclasses.replace(ROOMY, seconds=ROOMY.seconds + 10 * floor))

    def run_script(self, script: Script) -> History:
        schedule = Schedule(Workload(), linger=1)
        return self._launch(TrialSpec(None, schedule, 0, os.getcwd(), (), script=script), Limits())

    def admit(self, subject: Subject) -> None:
        """Check that the subject loads, and measure how long doing only that takes."""
        with self._admitting:
            if subject in self._floors:
                return
            history = self._history(subject, None, 0)
            if not history.of("ready"):
                reasons = [event.text for event in history.of("error", "stall", "limit")]
                reasons += history.stderr.strip().splitlines()[-1:] or ["the import ended Python"]
                raise SubjectError(f"can't load the {subject.kind} {subject.name}: {reasons[0]}")
            self._floors[subject] = history.events[-1].time

    def run_trial(self, subject: Subject, scenario: Scenario, seed: int) -> Trial:
        self.admit(subject)
        schedule = scenario.schedule
        history = self._history(subject, schedule, seed)
        controls = []
        if schedule.programs:  # torch is the control, and counts only where it agrees with itself
            controls = [self.observe(TORCH, schedule, seed) for _ in range(3)]
        workload = schedule.workload
        if workload.needs_control and history.of("fault") and history.of("batch"):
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
        slots = Slots(jobs)

        def in_slot(item: Callable[[], T]) -> T:
            self._thread.slots = slots
            with slots.holding():
                return item()

        pool = concurrent.futures.ThreadPoolExecutor(slots.threads)
        try:
            futures = {pool.submit(in_slot, item): position for position, item in enumerate(work)}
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
        ordered = sorted(cases, key=lambda case: -case[1].schedule.workload.trainer.epochs)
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
