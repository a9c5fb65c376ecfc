"""The whole job is ended as a scheduler ends it, so that it has to resume from a checkpoint."""

import ctypes
import os
import re
import resource
import signal
from dataclasses import dataclass
from typing import Literal

from loaderproof.faults.targets import await_halt
from loaderproof.model.action import Action, Inside, InsideAction, NotLandedError, Visitor
from loaderproof.model.events import Fault, Missed
from loaderproof.model.job import Job


def _kill_job(job: Job, text: str, is_in_write: bool = False) -> None:
    """Every process, since torchrun's ranks are in no one group. The launchers go first."""
    job.record(
        Fault(
            text, tuple(p.pid for p in job.processes()), "SIGKILL", "group", is_in_write=is_in_write
        )
    )
    while victims := job.processes():
        for victim in victims:
            job.send(victim, signal.SIGKILL)
        await_halt(job, victims)


@dataclass(frozen=True)
class Preempt(Action):
    """``checkpoint`` says which one the program should have to resume from."""

    checkpoint: Literal["mid-epoch", "epoch-end", "later-epoch", "next"]
    has_grace: bool = False  # SIGTERM comes first, and SIGKILL once the job has been idle for 5 s

    def inject(self, job: Job, visitor: Visitor) -> None:
        if self.has_grace:
            victims = job.processes()
            job.record(
                Fault("SIGTERM to the whole job", tuple(p.pid for p in victims), "SIGTERM", "group")
            )
            for victim in victims:
                job.send(victim, signal.SIGTERM)
            visitor.release()
            if job.wait_until(lambda: not job.processes()):
                return
        _kill_job(job, "SIGKILL to the whole job")


@dataclass(frozen=True)
class KillInCheckpoint(InsideAction):
    """SIGKILL to the whole job, once it has written ``size`` bytes of a file.

    A limit on the size of files stops the write at exactly that byte, whether Python, C++ or Rust
    makes it. The kernel then sends SIGXFSZ, whose handler here sleeps until the kill comes.
    """

    size: int = 0

    def perform(self, inside: Inside) -> None:
        libc, usual = ctypes.CDLL(None), resource.getrlimit(resource.RLIMIT_FSIZE)
        libc.signal(signal.SIGXFSZ, libc.pause)
        resource.setrlimit(resource.RLIMIT_FSIZE, (self.size, usual[1]))
        # A loader's workers size their shared memory as files.
        os.register_at_fork(after_in_child=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, usual))

    def inject(self, job: Job, visitor: Visitor) -> None:
        def is_in_handler(thread: int) -> bool:  # where its signal is blocked, and hardly another
            found = re.search(rb"SigBlk:\s*(\w+)", job.read(f"{visitor.pid}/task/{thread}/status"))
            mask = int(found[1], 16) if found else 0
            return bool(mask >> (signal.SIGXFSZ - 1) & 1) and mask.bit_count() < 8

        def is_stopped() -> bool:
            return any(t.state == "S" and is_in_handler(t.pid) for t in job.threads_of(visitor.pid))

        super().inject(job, visitor)
        job.wait_until(lambda: is_stopped() or not job.threads_of(visitor.pid))
        if not is_stopped():
            raise NotLandedError(Missed(f"this process wrote no file of over {self.size} bytes"))
        _kill_job(
            job, f"SIGKILL to the whole job, {self.size} bytes into writing a checkpoint", True
        )
