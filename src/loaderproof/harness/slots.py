"""How many trials run at a time: a few that work, and more that only wait, as memory allows."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator

from loaderproof.harness.limits import GIB
from loaderproof.linux import memory
from loaderproof.linux.procfs import ProcFS

_MAX_CORES = 4  # that are used by default
_BYTES_PER_TRIAL = GIB  # a fresh trainer and two spawned workers, each with its own torch
_TRIALS_PER_JOB = 4  # one that works, and three that wait to see whether they hang

_log = logging.getLogger(__name__)


def _trials_that_fit(wanted: int) -> int:
    free = memory.free_bytes(ProcFS())
    return wanted if free is None else max(1, min(wanted, free // _BYTES_PER_TRIAL))


def default_jobs(per_core: int = 2) -> int:
    """Trials spend about half their time waiting."""
    return _trials_that_fit(per_core * min(len(os.sched_getaffinity(0)), _MAX_CORES))


class Slots:
    """A thread holds a slot while its trial works. With one job, trials never overlap."""

    def __init__(self, jobs: int) -> None:
        self.threads = _trials_that_fit(jobs * _TRIALS_PER_JOB if jobs > 1 else 1)
        if self.threads < jobs:
            _log.warning("Free memory allows %d trials at a time, not %d.", self.threads, jobs)
        self._free = threading.Semaphore(jobs)
        self._holders: set[int] = set()

    def take(self) -> None:
        """Wait for one, unless this thread has one."""
        if threading.get_ident() not in self._holders:
            self._free.acquire()
            self._holders.add(threading.get_ident())

    def give_up(self) -> None:
        if threading.get_ident() in self._holders:
            self._holders.remove(threading.get_ident())
            self._free.release()

    @contextlib.contextmanager
    def holding(self) -> Iterator[None]:
        self.take()
        try:
            yield
        finally:
            self.give_up()
