"""This process's descendants. Every signal that the harness sends goes through here."""

import contextlib
import functools
import os
import signal
import threading
import time

from loaderproof.linux.pidfd import ProcessHandle
from loaderproof.linux.procfs import ProcFS, Stat, descendants

_KILL_SECONDS = 30
_OPEN_HANDLES = 64


class _Handle(ProcessHandle):
    __del__ = ProcessHandle.close


class Tree:
    """Needs this process to be a subreaper, so that orphans stay below it."""

    def __init__(self, proc: ProcFS, trainer: int | None = None) -> None:
        self.proc = proc
        self.trainer = trainer
        self.trainer_status: int | None = None
        self.host: int | None = None  # the first to iterate; below a command, not the trainer
        self._waiter: int | None = None
        self.workers: set[int] = set()
        self.worker_ids: dict[int, int | None] = {}  # by pid
        self.own_children: set[int] = set()  # the workload's, as opposed to the subject's
        self.blocked: set[int] = set()  # threads that a fault keeps in a system call
        self.ever_seen: set[int] = set()
        self._reaping = threading.RLock()
        # Kept open, since a storm signals the same processes thousands of times a second.
        self._handle_on = functools.lru_cache(_OPEN_HANDLES)(functools.partial(_Handle, proc))

    def everyone(self) -> list[Stat]:
        found = descendants({os.getpid()}, self.proc.table())
        self.ever_seen.update(stat.pid for stat in found)
        return found

    def living(self) -> list[Stat]:
        return [stat for stat in self.everyone() if not stat.is_zombie]

    def of_subject(self) -> list[Stat]:
        """The processes that the subject has started, zombies included."""
        everyone = self.everyone()
        excluded = {self.trainer, *self.own_children}
        for child in self.own_children:
            excluded.update(stat.pid for stat in descendants({child}, everyone))
        return [stat for stat in everyone if stat.pid not in excluded]

    def role_of(self, stat: Stat) -> str:
        if stat.pid in (self.trainer, self.host):
            return "trainer" if self.host in (None, stat.pid) else "command"
        return "worker" if stat.pid in self.workers else "helper"

    def describe(self, stat: Stat) -> str:
        number = self.worker_ids.get(stat.pid)
        role = self.role_of(stat) if number is None else f"worker {number}"
        return f"{role} (pid {stat.pid}, {stat.name})"

    def threads_of(self, pid: int) -> list[Stat]:
        threads = self.proc.numbers(f"{pid}/task") or ()
        return [stat for thread in threads if (stat := self.proc.stat(pid, thread))]

    def is_busy(self, processes: list[Stat]) -> bool:
        """Whether any thread is running, or waiting for a core, a disk or our tracer."""
        states = "RDt" if self._waiter else "RD"
        return any(
            thread.state in states and thread.pid not in self.blocked
            for stat in processes
            for thread in ([stat] if stat.threads == 1 else self.threads_of(stat.pid))
        )

    def send(self, stat: Stat, number: int) -> bool:
        """To a process that one of the methods above has returned."""
        return self._handle_on(stat).send(number)

    def send_to_group(self, number: int) -> bool:
        # Until the trainer is reaped, no other group can have its id.
        with self._reaping, contextlib.suppress(ProcessLookupError):
            if self.trainer and self.trainer_status is None:
                os.killpg(self.trainer, number)
                return True
        return False

    def reap(self) -> bool:
        """Collect the children that have ended. False if there are none left at all."""
        with self._reaping:
            if self._waiter and self.proc.stat(os.getpid(), self._waiter):
                return True
            try:
                while self.collect(-1, os.WNOHANG)[0]:
                    pass
            except ChildProcessError:
                return False
        return True

    def leave_waiting_to(self, thread: int) -> None:
        """Make ``reap`` do nothing while this thread, the tracer, lives.

        A tracer learns of its tracees' stops through ``waitpid``. A call from another thread of
        this process would receive them instead, and the tracee would stay stopped.
        """
        with self._reaping:
            self._waiter = thread

    def collect(self, pid: int, flags: int) -> tuple[int, int]:
        """``waitpid``, noting the trainer's end."""
        with self._reaping:
            pid, status = os.waitpid(pid, flags)
            if pid == self.trainer and self.trainer_status is None and not os.WIFSTOPPED(status):
                self.trainer_status = os.waitstatus_to_exitcode(status)
        return pid, status

    def kill_all(self) -> None:
        deadline = time.monotonic() + _KILL_SECONDS
        while self.reap() and time.monotonic() < deadline:
            for stat in self.everyone():
                self.send(stat, signal.SIGKILL)
            time.sleep(0.002)
