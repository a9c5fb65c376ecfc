"""How a job reaches a worker that is not a fork of the trainer.

multiprocessing would write the dataset into the child's pipe, and block for ever if the child died
before it had read it all. So the child gets only descriptors, and the job follows on its channel.
The first pickle is kept, so that a replacement sees the dataset as it was when iteration began.
"""

import dataclasses
import io
import os
from multiprocessing import context, reduction
from typing import Any

import torch

from loaderproof.linux import descriptors
from loaderproof.loader.job import Job
from loaderproof.loader.stats import log
from loaderproof.loader.transport.channel import Channel

_inherited: list[int] = []  # in a worker, while it unpickles its job


@dataclasses.dataclass(frozen=True)
class _InheritedFd:
    position: int

    def detach(self) -> int:
        return os.dup(_inherited[self.position])


class PickledJob:
    """It poses as the process being spawned, since locks and queues pickle only for one."""

    DupFd = _InheritedFd

    def __init__(self, job: Job) -> None:
        self.fds: dict[int, object] = {}
        # Keep storages that are made only for the pickle, or their descriptors would be closed.
        storages = self._storages = list[object]()
        file = io.BytesIO()
        pickler: Any = reduction.ForkingPickler(file, 5)
        reduce_storage = pickler.dispatch_table[torch.UntypedStorage]

        def keep_and_reduce(storage: object) -> object:
            storages.append(storage)
            return reduce_storage(storage)

        pickler.dispatch_table[torch.UntypedStorage] = keep_and_reduce
        try:
            context.set_spawning_popen(self)  # type: ignore[arg-type]
            pickler.dump(job)
            context.set_spawning_popen(None)
        except BaseException:  # a Ctrl+C could cut a "finally" short
            context.set_spawning_popen(None)
            raise
        self.data = file.getvalue()

    def duplicate_for_child(self, fd: int) -> int:
        self.fds[fd] = descriptors.identity(fd)
        return list(self.fds).index(fd)

    @property
    def is_intact(self) -> bool:
        return all(descriptors.identity(fd) == identity for fd, identity in self.fds.items())


class Pickles:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._original: PickledJob | None = None
        self._made = 0

    def for_next_worker(self) -> PickledJob:
        """It can be slow, so call it with signal handlers in place."""
        original = self._original
        if original and self._made >= self._job.workers:
            if original.is_intact:
                return original
            log.warning(
                "The dataset has closed a descriptor since iteration began, so a replacement "
                "worker gets the dataset as it is now."
            )
        # Once for each worker, as in torch: pickling a shared tensor counts a reference.
        pickled = PickledJob(self._job)
        if original and pickled.data == original.data:
            pickled.data = original.data
        elif not (original and original.is_intact):
            self._original = pickled
        self._made += 1
        return pickled


def receive_job(fds: list[int], channel: Channel) -> Job:
    _inherited[:] = fds
    try:
        job: Any = channel.receive()
        return job  # type: ignore[no-any-return]
    finally:
        while _inherited:
            os.close(_inherited.pop())
