"""Looks at the workers that the trainer is waiting on: are they stopped, deadlocked or slow?

Only time that the trainer spends waiting counts, so a job that was stopped as a whole has no stall.
"""

import contextlib
import dataclasses
import os
import signal
from collections.abc import Callable, Iterable, Iterator

from loaderproof.linux import blocking
from loaderproof.linux.procfs import ProcFS
from loaderproof.loader import diagnose
from loaderproof.loader.noticeboard import CAN_DUMP
from loaderproof.loader.pool import Pool, Worker
from loaderproof.loader.stats import log

# Long enough for a scheduler that stops or resumes a job one process at a time.
_STOPPED_SECONDS = 2.0
_DEADLOCK_SECONDS = 1.5  # only a signal handler could still end the wait
_LONG_STALL_SECONDS = 60.0


@dataclasses.dataclass
class _Vigil:
    """Over one worker, for as long as it stays in one place."""

    place: object
    stalled: float = 0
    stopped: float = 0
    deadlocked: float = 0
    deadlock_mark: object = None
    was_logged: bool = False


@dataclasses.dataclass(frozen=True)
class Sentence:
    """Why a living worker is to be replaced."""

    worker: Worker
    cause: str
    stack: str
    deadlocked: bool = False

    def explain(self, death: diagnose.Death) -> diagnose.Death:
        """In place of the SIGKILL that carried it out."""
        return dataclasses.replace(
            death, cause=self.cause, exitcode=None, stack=self.stack, deadlocked=self.deadlocked
        )


class Watchdog:
    def __init__(
        self, pool: Pool, stall_timeout: float | None, describe_place: Callable[[Worker], str]
    ) -> None:
        self._pool = pool
        self._stall_timeout = stall_timeout
        self._describe_place = describe_place
        self._proc = ProcFS()
        self._vigils: dict[int, _Vigil] = {}

    def inspect(self, workers: Iterable[Worker], waited: float) -> Iterator[Sentence]:
        for worker in workers:
            place = (worker.child, *self._pool.whereabouts(worker))
            vigil = self._vigils.get(worker.id)
            if vigil is None or vigil.place != place:
                self._vigils[worker.id] = _Vigil(place)  # it has been there for who knows how long
            elif pid := worker.checked_pid:
                self._continue_if_stopped(vigil, pid, worker.label, waited)
                if not blocking.is_traced(self._proc, pid):
                    yield from self._judge(vigil, worker, pid, waited)
            elif (helper := worker.launcher.helper) and helper.is_alive:
                self._continue_if_stopped(vigil, helper.pid, helper.label, waited)

    def _continue_if_stopped(self, vigil: _Vigil, pid: int, label: str, waited: float) -> None:
        stopped = blocking.is_stopped(self._proc, pid)
        vigil.stopped = 0 if stopped is False else vigil.stopped + waited
        if vigil.stopped >= _STOPPED_SECONDS:
            vigil.stopped = 0
            with contextlib.suppress(OSError):  # without /proc this is a harmless guess
                os.kill(pid, signal.SIGCONT)
            if stopped:
                log.warning("%s was stopped by a signal. Resuming it.", label)

    def _judge(self, vigil: _Vigil, worker: Worker, pid: int, waited: float) -> Iterator[Sentence]:
        vigil.stalled += waited
        mark = None if vigil.stopped else blocking.deadlock_mark(self._proc, pid)
        vigil.deadlocked = vigil.deadlocked + waited if mark and mark == vigil.deadlock_mark else 0
        vigil.deadlock_mark = mark
        limit = self._stall_timeout
        # A spawned worker's imports are no stall of the dataset's.
        is_ours = self._pool.forks or self._pool.whereabouts(worker)[CAN_DUMP]
        if vigil.deadlocked >= _DEADLOCK_SECONDS:
            yield Sentence(worker, "was deadlocked", self._pool.stack_of(worker), deadlocked=True)
        elif limit and is_ours and vigil.stalled >= limit:
            cause = f"stalled for more than stall_timeout={limit:g} s"
            yield Sentence(worker, cause, self._pool.stack_of(worker))
        elif vigil.stalled >= _LONG_STALL_SECONDS and not vigil.was_logged:
            vigil.was_logged = True
            log.warning("The trainer has waited %.0f s. %s", vigil.stalled, self.describe(worker))

    def describe(self, worker: Worker) -> str:
        where = f"{worker.label} is held up {self._describe_place(worker)}."
        return diagnose.with_stack(where, self._pool.stack_of(worker))
