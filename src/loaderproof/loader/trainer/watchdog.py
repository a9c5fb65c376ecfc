"""Looks at the workers that the trainer is waiting on: are they stopped, deadlocked or slow?

Only time that the trainer spends waiting counts, so a job that was stopped as a whole has no stall.
"""

import contextlib
import dataclasses
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from loaderproof.linux import blocking
from loaderproof.linux.blocking import Wait
from loaderproof.linux.procfs import ProcFS
from loaderproof.loader.job import Job
from loaderproof.loader.stats import Stats, log
from loaderproof.loader.trainer.deaths import Death, Trouble, with_stack
from loaderproof.loader.trainer.pool import Pool, Worker
from loaderproof.loader.transport.status_page import AWAITS_DROPPED_THREAD, THREAD

# Long enough for a scheduler that stops or resumes a job one process at a time.
_STOPPED_SECONDS = 2.0
_DEADLOCK_SECONDS = 1.5  # short, since nothing but a signal handler could still end such a wait
_POLLING_SECONDS, _POLLS = 4.0, 3  # before a worker that keeps napping is asked what it waits for
_LONG_STALL_SECONDS = 60.0
# A worker that died may have left a lock held. We give up on a worker that waits this long for a
# lock that /proc shows, or that just sleeps this long. Under torch the death itself would have been
# an error. Both limits grow to a multiple of the longest wait for a sample that did end.
_SHARED_LOCK_SECONDS, _ANY_LOCK_SECONDS, _TIMES_THE_LONGEST = 5.0, 20.0, 4
# A worker that takes more of a core, or reads more, is at work and not waiting for a lock.
_ASLEEP_SHARE, _ASLEEP_BYTES = 0.1, 1 << 20


class _Place(NamedTuple):
    child: object
    task: int
    position: int
    pauses: int  # so each try of a sample is timed by itself
    has_begun: bool  # false while a new interpreter imports, which does not count as a stall


@dataclasses.dataclass
class _Stay:
    """The seconds for which a worker has been in one place, in each condition."""

    place: _Place
    stalled: float = 0
    stopped: float = 0
    deadlocked: float = 0
    locked_out: float = 0
    deadlock_mark: object = None
    first_usage: blocking.Usage | None = None
    next_question: float = 0
    was_logged: bool = False


class Watchdog:
    def __init__(self, pool: Pool, job: Job, stats: Stats, place: Callable[[Worker], str]) -> None:
        # Tasks up to this one follow a death so closely that they may need a lock that it left.
        self.last_suspect_task: int | None = None
        self._pool, self._stats, self._describe_place = pool, stats, place
        self._stall_timeout = job.options.stall_timeout
        self._proc = ProcFS()
        self._stays: dict[int, _Stay] = {}

    def _place_of(self, worker: Worker) -> _Place:
        has_begun = self._pool.forks or worker.listens
        return _Place(worker.child, worker.task, worker.position, worker.pauses, has_begun)

    def _present_stay(self, worker: Worker) -> _Stay | None:
        stay = self._stays.get(worker.id)
        return stay if stay and stay.place == self._place_of(worker) else None

    def seconds_stalled(self, worker: Worker) -> float:
        return stay.stalled if (stay := self._present_stay(worker)) else 0

    def inspect(self, workers: Sequence[Worker], waited: float) -> Iterator[tuple[Worker, Death]]:
        """Gives the workers that have to be ended. ``waited`` is the time since the last call."""
        is_anyone_free = not (self._stats._last_death and all(map(self._is_locked_out, workers)))
        for worker in workers:
            if (stay := self._present_stay(worker)) is None:
                self._begin_stay(worker)  # we can't tell when it got there, so count from now
            elif pid := worker.checked_pid:
                self._continue_if_stopped(stay, pid, worker.label, waited)
                if not (stay.place.pauses % 2 or blocking.is_traced(self._proc, pid)):
                    stay.stalled += waited
                    stay.locked_out = 0 if is_anyone_free else stay.locked_out + waited
                    if death := self._judge(stay, worker, pid, waited):
                        yield worker, death._replace(stack=self._evidence(worker))
            elif (helper := worker.launcher.helper) and helper.is_alive:
                self._continue_if_stopped(stay, helper.pid, helper.label, waited)

    def _begin_stay(self, worker: Worker) -> None:
        last = self._stays.get(worker.id)
        if last and last.place.child is worker.child and last.place.has_begun:
            self._stats._longest_stall = max(self._stats._longest_stall, last.stalled)
        self._stays[worker.id] = _Stay(self._place_of(worker))

    def _is_locked_out(self, worker: Worker) -> bool:
        pid = worker.checked_pid
        return pid is not None and Wait.PROCESS in blocking.waits_of(self._proc, pid).values()

    def _continue_if_stopped(self, stay: _Stay, pid: int, label: str, waited: float) -> None:
        stopped = blocking.is_stopped(self._proc, pid)
        stay.stopped = 0 if stopped is False else stay.stopped + waited
        if stay.stopped >= _STOPPED_SECONDS:
            stay.stopped = 0
            with contextlib.suppress(OSError):  # without /proc this is a harmless guess
                os.kill(pid, signal.SIGCONT)
            if stopped:
                log.warning("%s was stopped by a signal. Resuming it.", label)

    def _judge(self, stay: _Stay, worker: Worker, pid: int, waited: float) -> Death | None:
        mark = None if stay.stopped else blocking.deadlock_mark(self._proc, pid)
        stay.deadlocked = stay.deadlocked + waited if mark and mark == stay.deadlock_mark else 0
        stay.deadlock_mark = mark
        usage = blocking.usage_of(self._proc, pid)
        stay.first_usage = stay.first_usage or usage
        usage = usage and stay.first_usage and usage.since(stay.first_usage)
        limit, has_begun = self._stall_timeout, stay.place.has_begun
        where = stay.place.task, stay.place.position
        if stay.deadlocked >= _DEADLOCK_SECONDS:
            return Death("was deadlocked", *where, trouble=Trouble.DEADLOCK)
        if worker.status[AWAITS_DROPPED_THREAD]:
            cause = "was deadlocked, polling an event loop or a queue that no thread serves,"
            return Death(cause, *where, trouble=Trouble.DEADLOCK)
        if has_begun and (cause := self._abandoned_lock(stay, usage)):
            return Death(cause, *where, trouble=Trouble.ABANDONED_LOCK)
        if limit and has_begun and stay.stalled >= limit:
            cause = f"stalled for more than stall_timeout={limit:g} s"
            return Death(cause, *where, trouble=Trouble.STALL)
        if stay.stalled >= _LONG_STALL_SECONDS and not stay.was_logged:
            stay.was_logged = True
            log.warning("The trainer has waited %.0f s. %s", stay.stalled, self.describe(worker))
        elif self._pool.forks and usage and (usage.sleeps >= _POLLS or worker.status[THREAD]):
            self._ask_if_polling_in_vain(stay, worker, pid)
        return None

    def _abandoned_lock(self, stay: _Stay, usage: blocking.Usage | None) -> str:
        """If it seems to wait for a lock that a dead worker held, say for how long it has."""
        usual = _TIMES_THE_LONGEST * self._stats._longest_stall
        if self._stall_timeout:  # the user knows best how long a sample may take
            is_locked_out = stay.locked_out > 0 and stay.stalled >= self._stall_timeout
        else:
            is_locked_out = stay.locked_out >= max(_SHARED_LOCK_SECONDS, usual)
        if is_locked_out:
            return f"has waited {stay.stalled:.0f} s for a lock that processes share"
        last = self.last_suspect_task
        is_suspect = last is not None and stay.place.task <= last
        is_asleep = usage is None or (
            usage.cpu_seconds < _ASLEEP_SHARE * stay.stalled and usage.bytes_read < _ASLEEP_BYTES
        )
        is_overdue = not self._stall_timeout and stay.stalled >= max(_ANY_LOCK_SECONDS, usual)
        return f"has waited {stay.stalled:.0f} s" if is_suspect and is_asleep and is_overdue else ""

    def _ask_if_polling_in_vain(self, stay: _Stay, worker: Worker, pid: int) -> None:
        """Have the worker look at its own stack, if the signal would only end a nap early."""
        if stay.stalled >= max(_POLLING_SECONDS, stay.next_question):
            wait = blocking.waits_of(self._proc, pid).get(worker.status[THREAD] or pid)
            if wait in (Wait.THREAD_FOR_A_WHILE, Wait.SLEEP):
                stay.next_question = 2 * stay.stalled
                worker.poke()

    def describe(self, worker: Worker) -> str:
        where = f"{worker.label} is held up {self._describe_place(worker)}."
        return with_stack(where, self._evidence(worker))

    def _evidence(self, worker: Worker) -> str:
        """What it waits for, and then its stack, since asking for that wakes it."""
        pid = worker.checked_pid
        wait = blocking.explain(self._proc, pid, worker.status[THREAD]) if pid else ""
        return "\n".join(filter(None, [wait and f"It {wait}.", self._pool.stack_of(worker)]))
