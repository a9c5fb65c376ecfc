"""Actions that time a fault: waits, and holding or releasing the process at the point."""

import math
import platform
import time
from collections.abc import Callable
from dataclasses import dataclass

from loaderproof.faults.recipe import IN_SAMPLE, IN_WORKER, Recipe
from loaderproof.faults.targets import find, require
from loaderproof.model.action import Action, NotLandedError, Visitor
from loaderproof.model.events import Absent, Fault, Interrupted, Missed, Released, Unavailable
from loaderproof.model.job import Job

_WRITE_CALLS = {  # write, writev, sendto, sendmsg
    "x86_64": {b"1", b"20", b"44", b"46"},
    "aarch64": {b"64", b"66", b"206", b"211"},
}.get(platform.machine(), set())


def steadily(condition: Callable[[], bool]) -> Callable[[], bool]:
    """True once the condition has held four times running, since a busy thread naps too."""
    answers: list[bool] = []

    def has_settled() -> bool:
        answers.append(condition())
        return answers[-4:] == [True] * 4

    return has_settled


class Await(Action):
    may_end_any_worker = False

    def inject(self, job: Job, visitor: Visitor) -> None:
        if not job.wait_until(self.condition(job)):
            raise NotLandedError(Missed(f"{type(self).__name__} waited in vain"))

    def condition(self, job: Job) -> Callable[[], object]:
        raise NotImplementedError


class AwaitQuiet(Await):
    timing = "until every process is idle, so that the fault always meets the same state"

    def condition(self, job: Job) -> Callable[[], object]:
        return steadily(lambda: not job.is_busy())


class AwaitTrainerBlocked(Await):
    timing = "until the trainer is waiting, so that the fault falls into that wait"

    def condition(self, job: Job) -> Callable[[], object]:
        pid = job.trainer
        return steadily(
            lambda: all(t.state not in "RD" for t in job.threads_of(pid) if t.pid == pid)
        )


class AwaitStuck(Await):
    timing = "until a worker is inside the slow sample"

    def condition(self, job: Job) -> Callable[[], object]:
        if not job.workers:
            raise NotLandedError(Absent("it has no worker process"))
        return lambda: job.held


class AwaitFault(Await):
    timing = "until the fault above has landed"

    def condition(self, job: Job) -> Callable[[], object]:
        return lambda: job.has(Fault)


class AwaitInterrupted(Await):
    timing = "until the Ctrl+C has reached the trainer"

    def condition(self, job: Job) -> Callable[[], object]:
        return lambda: job.has(Interrupted)


class AwaitBlockedWrite(AwaitQuiet):
    """Finds the worker that the target "writer" means from then on."""

    needs = "seeing system calls"
    timing = "until a worker has sent a part of a batch"

    def inject(self, job: Job, visitor: Visitor) -> None:
        if not (_WRITE_CALLS and job.read(f"{job.trainer}/syscall")):
            raise NotLandedError(Unavailable("/proc/PID/syscall can't be read or understood here"))
        job.wait_until(self.condition(job))
        for worker in find(job, "workers", visitor):
            for thread in job.threads_of(worker.pid):
                call = job.read(f"{worker.pid}/task/{thread.pid}/syscall").partition(b" ")[0]
                if thread.state == "S" and call in _WRITE_CALLS:
                    job.writer = worker.pid
                    return
        raise NotLandedError(Absent("no worker blocks in a write"))


@dataclass(frozen=True)
class Pause(Action):
    seconds: float
    timing = "so that what is going on lasts for this many seconds"
    may_end_any_worker = False

    def __post_init__(self) -> None:
        if not 0 <= self.seconds < math.inf:
            raise ValueError(f"the amount can't be {self.seconds}")

    def inject(self, job: Job, visitor: Visitor) -> None:
        time.sleep(self.seconds)

    def duration(self) -> float:
        return self.seconds


class Release(Action):
    timing = "lets the process at this point go on, while the next actions are taken"
    may_end_any_worker = False

    def inject(self, job: Job, visitor: Visitor) -> None:
        visitor.release()


class StayStuck(Action):
    timing = "holds the worker here, as a slow sample would"
    may_end_any_worker = False

    def inject(self, job: Job, visitor: Visitor) -> None:
        require(job, "self", visitor)
        job.record(Fault(f"a sample blocks in worker (pid {visitor.pid})", (visitor.pid,)))
        job.held.append(Visitor(visitor.pid, visitor.pipe))
        visitor.pipe = None


class ReleaseStuck(Action):
    timing = "ends the slow sample"
    may_end_any_worker = False

    def inject(self, job: Job, visitor: Visitor) -> None:
        held = [stuck for stuck in job.held if stuck.pipe is not None]
        job.record(Released(tuple(stuck.pid for stuck in held)))
        for stuck in held:
            stuck.release()


def pause(seconds: float) -> Action:
    """Only for a fault that lasts a while. To wait for something, use one of the Await actions."""
    return Pause(seconds)


AWAIT_QUIET = AwaitQuiet()

RECIPES = [
    Recipe("the worker is slow", IN_WORKER, (Pause(0.3),), 2),
    Recipe("the sample takes a second", IN_SAMPLE, (Pause(1),)),
]
