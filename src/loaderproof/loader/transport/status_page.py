"""Shared memory on which each worker notes where it is, and to which it dumps its stack."""

import contextlib
import faulthandler
import fcntl
import io
import mmap
import os
import signal
import time

from loaderproof.linux import memfd, signals

# A worker's slots. It sets LISTENS once it handles our signals; the trainer sets DISMISSED.
# It adds one to PAUSES before and after each wait for another try.
TASK, POSITION, LISTENS, DISMISSED, AWAITS_DROPPED_THREAD, PAUSES = range(6)
# How long a batch takes it. With fetch_threads: whether other samples than the one at POSITION may
# be running, and the thread that has that one.
USUAL_MICROSECONDS, CONCURRENT, THREAD = range(6, 9)
SLOTS = range(9)
IN_SEVERAL, RESUMING, STARTING, IDLE = -4, -3, -2, -1  # in place of a task's number
WHOLE_BATCH = -1  # in place of a position: collating, sending, or inside __getitems__

# On this signal a dismissed worker raises Dismissed, and any other checks what it is waiting for.
POKE_SIGNAL = signal.SIGRTMIN + 12

_SLOT_BYTES = 128  # whole cache lines for each worker
_DUMP_SIGNAL = signal.SIGRTMIN + 11
_DUMP_SECONDS = 1.0
_POLL_SECONDS = 0.02
_MAX_DUMP_BYTES = 1 << 16
LOADER_FOLDER = os.path.dirname(os.path.dirname(__file__))


class Dismissed(SystemExit):
    """Unwinds a worker that has been told to leave. Libraries pass a SystemExit on."""


class StatusPage:
    def __init__(self, workers: int, fd: int | None) -> None:
        self.workers = workers
        self.file = None if fd is None else io.FileIO(fd, "r+")
        self._size = workers * _SLOT_BYTES
        page = mmap.mmap(-1, self._size) if fd is None else memfd.map_file(fd, self._size)
        self._slots = memoryview(page).cast("q")

    @classmethod
    def create(cls, workers: int) -> "StatusPage":
        """If a memfd is refused there are no stacks, and only forked workers share the page."""
        try:
            fd = memfd.create("loaderproof-notes", workers * _SLOT_BYTES)
        except OSError:
            return cls(workers, None)
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND)
        return cls(workers, fd)

    @classmethod
    def attach(cls, workers: int, fd: int | None) -> "StatusPage":
        """For a worker that is no fork of the trainer. If this fails, it exits and is replaced."""
        try:
            return cls(workers, fd)
        except OSError as error:
            raise SystemExit(f"A DataLoader worker can't map memory: {error.strerror}") from None

    def of(self, worker: int) -> memoryview:
        start = worker * _SLOT_BYTES // self._slots.itemsize
        return self._slots[start : start + len(SLOTS)]

    def reset(self, worker: int) -> memoryview:
        status = self.of(worker)
        for slot in SLOTS:
            status[slot] = STARTING if slot == TASK else 0
        return status

    def offer_stack(self) -> None:
        """Called in the worker. faulthandler works even while the GIL is stuck."""
        if self.file:
            faulthandler.register(_DUMP_SIGNAL, self.file, all_threads=False)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {_DUMP_SIGNAL})
            os.register_at_fork(after_in_child=lambda: faulthandler.unregister(_DUMP_SIGNAL))

    def stack_of(self, worker: int, pid: int) -> str:
        """The dataset's frames, innermost first. Empty if the worker does not answer."""
        dump = b""
        if self.file and self.of(worker)[LISTENS]:
            with contextlib.suppress(OSError):
                self.file.truncate(self._size)
                signals.send_to_thread(pid, self.of(worker)[THREAD] or pid, _DUMP_SIGNAL)
                for _ in range(round(_DUMP_SECONDS / _POLL_SECONDS)):
                    time.sleep(_POLL_SECONDS)  # a dump has no mark at its end
                    last, dump = dump, os.pread(self.file.fileno(), _MAX_DUMP_BYTES, self._size)
                    if dump == last and LOADER_FOLDER.encode() in dump:
                        break
        theirs = dump.decode(errors="replace").partition(f'  File "{LOADER_FOLDER}')[0].rstrip()
        return theirs if "File" in theirs else ""

    def close(self) -> None:
        if self.file:
            self.file.close()
