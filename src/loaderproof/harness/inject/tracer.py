"""Lists a trial's system calls, or injects a fault at one of them.

A site is a kind of call at a line of Python. Counting visits to a site, and not calls from the
start, finds the same place again however the processes interleave.

It is a thread of the keeper's, since a process may always trace its own descendants. The thread
ends once its fault has landed, at which the kernel lets go of every tracee. Standalone scripts
carry this source.
"""

import collections
import contextlib
import errno
import functools
import os
import re
import signal
import threading
from collections.abc import Callable
from typing import Protocol

from loaderproof.harness.inject.lineboard import Lineboard
from loaderproof.linux.ptrace import (
    ALL_THREADS,
    GROUP_STOP_EVENT,
    IS_SUPPORTED,
    SYSTEM_CALL_STOP,
    Call,
    call_of,
    cancel_call,
    leave_stopped,
    resume,
    seize,
    set_result,
    signal_tracee,
)
from loaderproof.linux.syscalls import INTERRUPTED, INTERRUPTIBLE, name_of, shortage_of
from loaderproof.model.events import Fault, Hit, Sites, Unavailable
from loaderproof.model.job import Job
from loaderproof.model.schedule import Pinpoint

_HARMLESS = signal.SIGWINCH  # the workload has a handler for it
_STOPPING = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


class Waiter(Protocol):
    """Whatever else in this process waits for its children, as ``observe.tree.Tree`` does."""

    def leave_waiting_to(self, thread: int) -> None: ...
    def collect(self, pid: int, flags: int) -> tuple[int, int]: ...


class Tracer:
    def __init__(self, job: Job, waiter: Waiter, pinpoint: Pinpoint, lines_file: str) -> None:
        self._job = job
        self._waiter = waiter
        self._lines_file = lines_file
        self._pinpoint = pinpoint
        self._visits: collections.Counter[str] = collections.Counter()
        self._processes: dict[int, int] = {}  # by thread
        self._on_exit: dict[int, Callable[[int], None]] = {}  # by thread; it takes the result
        self._lacking: int | None = None  # the errno that lasts
        self._is_over = False

    def start(self) -> None:
        self._board = Lineboard(self._lines_file)
        attached = threading.Event()
        threading.Thread(target=self._run, args=(attached,), daemon=True).start()
        attached.wait()
        self._job.ongoing.callback(self._stop)

    def _stop(self) -> None:
        was_over, self._is_over = self._is_over, True
        if not was_over and not self._pinpoint.site:
            self._job.record(Sites(dict(self._visits)))

    def _run(self, attached: threading.Event) -> None:
        try:
            if not IS_SUPPORTED:
                raise OSError(errno.ENOSYS, "system calls are known for x86-64 only")
            self._waiter.leave_waiting_to(threading.get_native_id())
            for process in self._job.processes():
                for thread in self._job.threads_of(process.pid):
                    with contextlib.suppress(ProcessLookupError):
                        seize(thread.pid)
            attached.set()
            with contextlib.suppress(ChildProcessError):
                while not self._is_over or (self._lacking and self._on_exit):
                    self._attend()
        except OSError as error:
            self._is_over = True
            self._job.record(Unavailable(f"it needs ptrace ({error.strerror})"))
        finally:
            attached.set()

    def _attend(self) -> None:
        # A look first, so that the tree's lock is not held while this waits.
        seen = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT | ALL_THREADS)
        assert seen is not None
        thread, status = self._waiter.collect(seen.si_pid, os.WNOHANG | ALL_THREADS)
        if not os.WIFSTOPPED(status):
            self._processes.pop(thread, None)
            self._on_exit.pop(thread, None)
            return
        number, event = os.WSTOPSIG(status), status >> 16
        with contextlib.suppress(ProcessLookupError):  # it was killed meanwhile
            if number == SYSTEM_CALL_STOP:
                self._at_call(thread, call_of(thread))
                resume(thread)
            elif event == GROUP_STOP_EVENT and number in _STOPPING:
                leave_stopped(thread)
            else:
                resume(thread, 0 if event else number)

    def _status(self, thread: int, field: str, base: int = 10) -> int:
        found = re.search(rf"(?m)^{field}:\s*(\w+)".encode(), self._job.read(f"{thread}/status"))
        return int(found[1], base) if found else 0

    def _at_call(self, thread: int, call: Call) -> None:
        if not call.is_entry:
            if finish := self._on_exit.pop(thread, None):
                finish(call.value)
            return
        if self._is_over or not (line := self._board.line_of(thread)):
            return
        if thread not in self._processes:
            self._processes[thread] = self._status(thread, "Tgid")
        role = "trainer" if self._processes[thread] == self._job.trainer else "child"
        name = name_of(call.value)
        site, kind = f"{role} {name}: {line}", self._pinpoint.kind
        if kind == "eintr":
            self._interrupt(thread, site)
        elif kind == "errno":
            self._refuse(thread, site, shortage_of(name, call.arguments))
        elif role == "child" and self._is_due(site):
            self._land(f"SIGKILL to process {self._processes[thread]} at {site}")
            signal_tracee(self._processes[thread], thread, signal.SIGKILL)

    def _is_due(self, site: str) -> bool:
        self._visits[site] += 1
        return (site, self._visits[site]) == (self._pinpoint.site, self._pinpoint.visit)

    def _land(self, text: str) -> None:
        self._job.record(Fault(text))
        self._job.record(Hit())
        self._is_over = not self._pinpoint.lasting

    def _refuse(self, thread: int, site: str, code: int | None) -> None:
        if code is None or not (code == self._lacking or self._is_due(site)):
            return
        if self._lacking is None:
            self._lacking, lasting = code, ", and from then on" if self._pinpoint.lasting else ""
            self._land(f"{errno.errorcode[code]} at {site}{lasting}")
        cancel_call(thread)
        self._on_exit[thread] = lambda _: set_result(thread, -code)

    def _interrupt(self, thread: int, site: str) -> None:
        """A signal that is pending on entry cuts the call short just if it would have blocked."""
        if self._pinpoint.site not in ("", site):
            return
        caught, blocked = (self._status(thread, mask, 16) for mask in ("SigCgt", "SigBlk"))
        if not (caught & ~blocked) >> (_HARMLESS - 1) & 1:
            return
        if self._pinpoint.site:
            signal_tracee(self._processes[thread], thread, _HARMLESS)
            self._on_exit[thread] = functools.partial(self._after_signal, site)
        else:
            sleeps = self._status(thread, "voluntary_ctxt_switches")
            self._on_exit[thread] = functools.partial(self._count_if_blocked, thread, site, sleeps)

    def _after_signal(self, site: str, result: int) -> None:
        if result in INTERRUPTED and not self._is_over and self._is_due(site):
            self._land(f"{_HARMLESS.name} interrupts {site}")

    def _count_if_blocked(self, thread: int, site: str, sleeps: int, _: int) -> None:
        # Stopping for this tracer counts as one.
        could = site.split()[1].rstrip(":") in INTERRUPTIBLE
        if could and self._status(thread, "voluntary_ctxt_switches") > sleeps + 1:
            self._visits[site] += 1
