"""Which processes a fault is aimed at."""

from collections.abc import Sequence
from typing import Literal

from loaderproof.model.action import NotLandedError, Visitor
from loaderproof.model.events import Absent, Missed
from loaderproof.model.job import Job, Process

Target = Literal[
    "trainer", "group", "self", "worker", "workers", "writer", "helpers", "shm-manager"
]


def find(job: Job, target: Target, visitor: Visitor) -> list[Process]:
    if target == "trainer":
        return [process for process in job.processes() if process.pid == job.trainer]
    if target == "group":
        return [process for process in job.processes() if process.group == job.group]
    started = sorted(job.of_subject(), key=lambda process: process.pid)
    workers = [process for process in started if process.pid in job.workers]
    return {
        "self": [process for process in started if process.pid == visitor.pid],
        "worker": workers and [workers[job.seed % len(workers)]],
        "workers": workers,
        "writer": [process for process in workers if process.pid == job.writer],
        "helpers": [process for process in started if process not in workers],
        "shm-manager": [process for process in started if process.name == "torch_shm_manag"],
    }[target]


def require(job: Job, target: Target, visitor: Visitor) -> list[Process]:
    if target == "self" and visitor.pid == job.trainer:
        raise NotLandedError(Absent("it fetches samples in the trainer's own process"))
    if found := find(job, target, visitor):
        return found
    if target in ("helpers", "shm-manager") or ("worker" in target and not job.workers):
        raise NotLandedError(Absent(f"it has no {target.rstrip('s')} process"))
    raise NotLandedError(Missed(f"the target {target!r} had already gone"))


def await_halt(job: Job, victims: Sequence[Process], states: str = "") -> None:
    """Wait until each has ended, or is in one of these states."""
    pids = [victim.pid for victim in victims]
    if not job.wait_until(lambda: all(p.state in states for p in job.processes() if p.pid in pids)):
        raise NotLandedError(Missed(f"one of the processes {pids} was not affected"))
