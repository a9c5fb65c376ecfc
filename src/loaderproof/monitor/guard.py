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


class _Runner(threading.Thread):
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
        """Waits in short steps and caps each, so that a stop of the whole job does not count."""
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
        self._stuck: dict[Any, _Runner] = {}

    def run(self, jobs: Mapping[K, Callable[[], Any]]) -> dict[K, Any]:
        """The results of the jobs that neither raise nor block. One still blocked is skipped."""
        self._stuck = {key: runner for key, runner in self._stuck.items() if runner.is_alive()}
        left = collections.deque(job for job in jobs.items() if job[0] not in self._stuck)
        results: dict[K, Any] = {}
        while left and len(self._stuck) < _MAX_STUCK:
            runner = _Runner(left)
            try:
                if sys.is_finalizing():  # a new thread would never begin
                    raise RuntimeError
                runner.start()
            except RuntimeError:
                runner.run()
            if not runner.is_done_in_time():
                self._stuck[runner.current], runner.jobs = runner, collections.deque()
            results |= runner.results.copy()
        return results

    @property
    def threads(self) -> int:
        """How many threads the guard has in this process while a job runs."""
        return 1 + len(self._stuck)
