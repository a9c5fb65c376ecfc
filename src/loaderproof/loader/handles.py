"""Workers in the shape of ``multiprocessing.Process``, for code that reads torch's ``_workers``."""

import time

from loaderproof.linux import lifeline, sockets
from loaderproof.loader.launching import NEWS_SECONDS
from loaderproof.loader.pool import Worker


class ProcessView:
    daemon = True

    def __init__(self, worker: Worker) -> None:
        self._child, self._launcher, self._line = worker.child, worker.launcher, worker.line
        while self._launcher.alive and self._child.pid is None and not self._child.has_ended:
            self._launcher.await_news()
        self.pid = self._child.pid

    def is_alive(self) -> bool:
        return lifeline.is_intact(self._line)

    @property
    def exitcode(self) -> int | None:
        if not self.is_alive():
            self._launcher.await_end(self._child)
        return self._child.exitcode

    def join(self, timeout: float | None = None) -> None:
        began = time.monotonic()
        while self.is_alive() and (timeout is None or time.monotonic() - began < timeout):
            sockets.wait_readable([self._line], NEWS_SECONDS)

    def kill(self) -> None:
        lifeline.cut(self._line)

    terminate = kill
