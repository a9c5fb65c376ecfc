"""A handle on one process, which never comes to mean another."""

import contextlib
import os
import select

from loaderproof.linux.libc import checked, libc
from loaderproof.linux.procfs import ProcFS, Stat

# By number, which is the same on every architecture: conda's Python has neither call.
_SEND_SIGNAL, _OPEN = 424, 434


def open_pidfd(pid: int) -> int:
    return checked(libc.syscall(_OPEN, pid, 0), "pidfd_open")


class ProcessHandle:
    """Uses a pidfd; where a sandbox refuses those, checks the start time before each signal."""

    def __init__(self, proc: ProcFS, stat: Stat) -> None:
        self._proc = proc
        self._stat = stat
        self._fd: int | None = None
        with contextlib.suppress(OSError):
            self._fd = open_pidfd(stat.pid)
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
                checked(libc.syscall(_SEND_SIGNAL, self._fd, number, None, 0), "pidfd_send_signal")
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
