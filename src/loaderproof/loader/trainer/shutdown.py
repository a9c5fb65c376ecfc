"""Ends living workers, if possible between two samples.

A worker that is killed inside a sample leaves its locks held, its files half written and its
commands running. So it is first told to leave, which it does after its present sample. If that
takes too long an exception is raised in it, which runs its ``finally`` blocks. Only then is it left
to be killed.
"""

import time
from collections.abc import Callable, Sequence

from loaderproof.linux import sockets
from loaderproof.loader.stats import log
from loaderproof.loader.trainer.pool import Worker
from loaderproof.loader.transport.status_page import IDLE

GRACE_SECONDS = 5.0  # torch waits so long for each worker in turn
_UNWIND_SECONDS = 0.5
_SLICE_SECONDS = 0.5


def _running(workers: Sequence[Worker]) -> list[Worker]:
    return [worker for worker in workers if worker.is_running]


def _await_exits(workers: Sequence[Worker], deadline: Callable[[int], float]) -> None:
    """``deadline`` takes the number of workers that are left."""
    while (workers := _running(workers)) and (
        seconds := deadline(len(workers)) - time.monotonic()
    ) > 0:
        if not sockets.wait_readable([w.line for w in workers], min(seconds, _SLICE_SECONDS)):
            for worker in workers:
                worker.resume()


class Shutdown:
    def __init__(self, timeout: float | None, describe_place: Callable[[Worker], str]) -> None:
        self._timeout = timeout
        self._describe_place = describe_place

    def wait(self, workers: Sequence[Worker], since: float, *, each: bool = True) -> None:
        """Wait for the exit of workers that were dismissed at ``since``.

        With no timeout, the clock starts again at each exit, and with ``each`` the grace counts
        once for every worker that is left. So none has less time than torch would give it.
        """
        left = len(workers)

        def deadline(running: int) -> float:
            nonlocal since, left
            if self._timeout is not None:
                return since + self._timeout
            if running < left:
                since, left = time.monotonic(), running
            return since + GRACE_SECONDS * (running if each else 1)

        _await_exits(workers, deadline)

    def interrupt(self, workers: Sequence[Worker]) -> None:
        """Raise an exception in each, and give them a moment to unwind."""
        seconds = _UNWIND_SECONDS if self._timeout is None else min(_UNWIND_SECONDS, self._timeout)
        for worker in workers:
            worker.dismiss()
        deadline = time.monotonic() + seconds
        _await_exits([worker for worker in workers if worker.poke()], lambda _: deadline)

    def stop(self, workers: Sequence[Worker]) -> None:
        """Interrupt those that have not left, and say so. The caller kills any that remain."""
        workers, now = _running(workers), time.monotonic()
        places = {
            worker: (self._describe_place(worker), waited)
            for worker in workers
            if (waited := now - (worker.dismissed_at or now)) >= _SLICE_SECONDS
            or (worker.listens and worker.task != IDLE)
        }
        try:
            self.interrupt(workers)
        finally:
            for worker, (place, waited) in places.items():
                log.warning(
                    "%s was still busy %s, %.1f s after it was told to exit, and was %s. A file "
                    "that it was writing may be incomplete.",
                    *(worker.label, place, waited),
                    "killed" if worker.is_running else "interrupted",
                )

    def end(self, workers: Sequence[Worker]) -> None:
        for worker in workers:
            worker.dismiss()
        try:
            self.wait(workers, time.monotonic())
        finally:
            self.stop(workers)
