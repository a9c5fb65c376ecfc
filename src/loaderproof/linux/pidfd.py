"""A handle on one process, which never comes to mean another."""

import contextlib
import os
import select
import signal

from loaderproof.linux.procfs import ProcFS, Stat


class ProcessHandle:
    """Uses a pidfd; where a sandbox refuses those, checks the start time before each signal."""

    def __init__(self, proc: ProcFS, stat: Stat) -> None:
        self._proc = proc
        self._stat = stat
        self._fd: int | None = None
        with contextlib.suppress(OSError, AttributeError):
            self._fd = os.pidfd_open(stat.pid)
        if self.stat() is None:  # the pid may have been reused before we opened it
            self.close()

    def stat(self) -> Stat | None:
        now = self._proc.stat(self._stat.pid)
        return now if now and now.start_ticks == self._stat.start_ticks else None

    def has_ended(self) -> bool:
        if self._fd is not None:
            return bool(select.select([self._fd], [], [], 0)[0])
        now = self.stat()
        return now is None or now.is_zombie

    def send(self, number: int) -> bool:
        try:
            if self._fd is not None:
                signal.pidfd_send_signal(self._fd, number)
            elif self.stat():
                os.kill(self._stat.pid, number)
            else:
                return False
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None
