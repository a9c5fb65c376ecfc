"""Actions that inject nothing, but say what must hold from their point on."""

import re
from dataclasses import dataclass
from typing import Literal

from loaderproof.model.action import Action, NotLandedError, Visitor
from loaderproof.model.events import Expected, Fault, Leak, Unavailable
from loaderproof.model.job import Job


@dataclass(frozen=True)
class Deadline(Action):
    """Past it the trainer is slow. "done" is met once it has got past the loader."""

    goal: Literal["exit", "done"]
    seconds: float
    may_end_any_worker = False

    def inject(self, job: Job, visitor: Visitor) -> None:
        job.record(Expected(self.goal, self.seconds))


@dataclass(frozen=True)
class MemoryBound(Action):
    """Within a few seconds, all processes together map at most so many bytes of shared memory."""

    size: int
    may_end_any_worker = False

    def inject(self, job: Job, visitor: Visitor) -> None:
        def mapped() -> dict[str, int]:
            sizes = {}
            for process in job.processes():
                if found := re.search(
                    rb"Pss_Shmem: +(\d+)", job.read(f"{process.pid}/smaps_rollup")
                ):
                    sizes[f"process {process.pid} ({process.name})"] = int(found[1]) * 1024
            return sizes

        if not mapped():
            raise NotLandedError(Unavailable("/proc does not show Pss_Shmem here"))
        job.record(Fault("the trainer has dropped an epoch's batches"))
        if not job.wait_until(lambda: sum(mapped().values()) <= self.size):
            items = tuple(f"{who} maps {size >> 20} MiB" for who, size in mapped().items())
            job.record(Leak("shared memory", len(items), items))
