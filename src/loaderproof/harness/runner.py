"""Turns scenarios into trials, and their histories into results."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from loaderproof import checkers
from loaderproof.checkers.case import Case
from loaderproof.harness.limits import ROOMY, Limits
from loaderproof.harness.slots import Slots, default_jobs
from loaderproof.harness.spec import Script, TrialSpec
from loaderproof.harness.start.launcher import Launcher
from loaderproof.harness.subjects import ADAPTERS
from loaderproof.harness.subjects.base import Adapter, SubjectError
from loaderproof.model.action import Step
from loaderproof.model.history import History
from loaderproof.model.schedule import Scenario, Schedule, Subject
from loaderproof.model.verdict import Result, Trial
from loaderproof.model.workload import Workload

__all__ = ["Runner", "SubjectError", "default_jobs"]

T = TypeVar("T")
_USERS_SCRIPT_SECONDS = 3600


class Runner:
    limits: Limits | None = None  # in place of the usual ones, for every trial

    def __init__(self, *, namespaces: bool = True) -> None:
        if sys.platform != "linux":
            raise SubjectError(f"faults can be injected only on Linux, not on {sys.platform}")
        self._launcher = Launcher(namespaces=namespaces)
        self._adapters: dict[Subject, Adapter] = {}
        self._notes: dict[Subject, dict[str, None]] = {}
        self._admitting = threading.Lock()
        self._one_command = threading.Lock()  # its runs would fight over its ports and files
        self._thread = threading.local()  # has ``slots`` in the threads of ``in_parallel``

    def close(self) -> None:
        self._launcher.close()

    def launch(self, spec: TrialSpec) -> History:
        slots: Slots | None = getattr(self._thread, "slots", None)
        if slots:
            slots.take()
        with self._one_command if spec.command else contextlib.nullcontext():
            limits = (self.limits or spec.limits).within_what_is_free()
            on_waiting = slots.give_up if slots else lambda: None
            return self._launcher.run(dataclasses.replace(spec, limits=limits), on_waiting)

    def admit(self, subject: Subject, schedule: Schedule | None = None) -> Sequence[str]:
        """Raises SubjectError if the subject can't be judged. Returns notes for the user, once."""
        # An admission must not need a slot, since the threads that wait for it may hold them all.
        slots, self._thread.slots = getattr(self._thread, "slots", None), None
        try:
            with self._admitting:
                if subject not in self._adapters:
                    self._adapters[subject] = ADAPTERS[subject.kind](subject, self.launch)
                notes = self._adapters[subject].admit(schedule)
                self._notes.setdefault(subject, {}).update(dict.fromkeys(notes))
                return notes
        finally:
            self._thread.slots = slots

    def notes_on(self, subject: Subject) -> list[str]:
        return list(self._notes.get(subject, ()))

    def observe(self, subject: Subject, schedule: Schedule, seed: int = 0) -> History:
        """One trial, not yet judged."""
        self.admit(subject, schedule)
        return self._adapters[subject].observe(schedule, seed)

    def runs(self, subject: Subject, schedule: Schedule, seed: int) -> list[tuple[Step, ...]]:
        """The steps of each run in a trial, where they really fall. May raise NotLandedError."""
        self.admit(subject, schedule)
        return self._adapters[subject].runs(schedule, seed)

    def run_trial(self, subject: Subject, scenario: Scenario, seed: int) -> Trial:
        history, adapter = self.observe(subject, scenario.schedule, seed), self._adapters[subject]
        scenario = dataclasses.replace(scenario, schedule=adapter.fitted(scenario.schedule))
        controls = adapter.controls(scenario.schedule, seed, history)
        return Trial(
            seed, history, checkers.judge(Case(scenario, history, controls, adapter.terms))
        )

    def run_script(self, script: Script) -> History:
        spec = TrialSpec(Schedule(Workload(), linger=1), script=script)
        if script.runs_users_code:  # the script has limits of its own, from its trial's times
            limits = dataclasses.replace(ROOMY, seconds=_USERS_SCRIPT_SECONDS)
            spec = dataclasses.replace(spec, limits=limits, floor=_USERS_SCRIPT_SECONDS)
            spec = dataclasses.replace(spec, patience=_USERS_SCRIPT_SECONDS)
        return self.launch(spec)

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
