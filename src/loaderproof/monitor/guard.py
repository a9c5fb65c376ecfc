"""Runs reads that may block for good, as /proc does for a process stuck in a page fault."""

import collections
import contextlib
import sys
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

K = TypeVar("K", bound=Hashable)

_PATIENCE_SECONDS = 1.0
_LOOK_SECONDS = 0.1
_MAX_STUCK = 64


class _Shift(threading.Thread):
    def __init__(self, jobs: collections.deque[tuple[Any, Callable[[], Any]]]) -> None:
        super().__init__(name="loaderproof-monitor-read", daemon=True)
        self.jobs = jobs
        self.results: dict[Any, Any] = {}
        self.current: Any = None

    def run(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                key, job = self.jobs.popleft()
                self.current = key
                with contextlib.suppress(Exception):
                    self.results[key] = job()

    def is_done_in_time(self) -> bool:
        """Looks are counted, so that time in which the whole job was stopped is not."""
        watched, waited = None, 0.0
        while self.is_alive() and waited < _PATIENCE_SECONDS:
            began = time.monotonic()
            self.join(_LOOK_SECONDS)
            waited += min(time.monotonic() - began, 2 * _LOOK_SECONDS)
            if self.current != watched:
                watched, waited = self.current, 0.0
        return not self.is_alive()


class Guard:
    def __init__(self) -> None:
        self._stuck: dict[Any, _Shift] = {}

    def run(self, jobs: Mapping[K, Callable[[], Any]]) -> dict[K, Any]:
        """Without the results of those that raise or block. One that blocks sits out until then."""
        self._stuck = {key: shift for key, shift in self._stuck.items() if shift.is_alive()}
        left = collections.deque(job for job in jobs.items() if job[0] not in self._stuck)
        results: dict[K, Any] = {}
        while left and len(self._stuck) < _MAX_STUCK:
            shift = _Shift(left)
            try:
                if sys.is_finalizing():  # a new thread would never begin
                    raise RuntimeError
                shift.start()
            except RuntimeError:
                shift.run()
            if not shift.is_done_in_time():
                self._stuck[shift.current], shift.jobs = shift, collections.deque()
            results |= shift.results.copy()
        return results

    @property
    def threads(self) -> int:
        """That it has in this process while a job runs."""
        return 1 + len(self._stuck)
