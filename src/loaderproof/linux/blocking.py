"""Why a process is not running, as far as /proc tells."""

import enum
import operator
import os
import platform
from typing import NamedTuple

from loaderproof.linux.procfs import ProcFS

_FUTEX_CALL = {"x86_64": 202, "aarch64": 98}.get(platform.machine())
_SLEEP_CALLS = {"x86_64": (35, 230), "aarch64": (101, 115)}.get(platform.machine(), ())
_SELECT_CALLS = {"x86_64": (23, 270), "aarch64": (72,)}.get(platform.machine(), ())
_FUTEX_WAIT, _FUTEX_WAIT_BITSET, _FUTEX_PRIVATE, _FUTEX_CLOCK_REALTIME = 0, 9, 128, 256


class Wait(enum.Enum):
    """What a thread is waiting for."""

    THREAD = enum.auto()  # another of the same process, with no time limit
    THREAD_FOR_A_WHILE = enum.auto()
    PROCESS = enum.auto()  # a lock or a semaphore that processes share
    SLEEP = enum.auto()
    OTHER = enum.auto()  # or it is running


class Usage(NamedTuple):
    cpu_seconds: float
    sleeps: int  # of the main thread
    bytes_read: int

    def since(self, earlier: "Usage") -> "Usage":
        return Usage(*map(operator.sub, self, earlier))


def is_traced(proc: ProcFS, pid: int) -> bool:
    return bool(proc.field(f"{pid}/status", "TracerPid"))


def is_stopped(proc: ProcFS, pid: int) -> bool | None:
    """Whether a signal, and not a debugger, has stopped the process. None if /proc won't say."""
    stat = proc.stat(pid)
    return None if stat is None else stat.state == "T" and not is_traced(proc, pid)


def usage_of(proc: ProcFS, pid: int) -> Usage | None:
    stat, sleeps = proc.stat(pid), proc.field(f"{pid}/status", "voluntary_ctxt_switches")
    if stat is None or sleeps is None:
        return None
    seconds = (stat.cpu_ticks + stat.reaped_cpu_ticks) / os.sysconf("SC_CLK_TCK")
    return Usage(seconds, sleeps, proc.field(f"{pid}/io", "rchar") or 0)


def _wait_in(call: bytes) -> Wait:
    try:
        number, first, operation, _, timeout = (int(word, 0) for word in call.split()[:5])
    except ValueError:
        return Wait.OTHER
    if number in _SLEEP_CALLS or (number in _SELECT_CALLS and not first):
        return Wait.SLEEP
    command = operation & ~(_FUTEX_PRIVATE | _FUTEX_CLOCK_REALTIME)
    if number != _FUTEX_CALL or command not in (_FUTEX_WAIT, _FUTEX_WAIT_BITSET):
        return Wait.OTHER
    if not operation & _FUTEX_PRIVATE:
        return Wait.PROCESS
    return Wait.THREAD_FOR_A_WHILE if timeout else Wait.THREAD


def waits_of(proc: ProcFS, pid: int) -> dict[int, Wait]:
    """What each of its threads is waiting for."""
    return {
        thread: _wait_in(proc.read(f"{pid}/task/{thread}/syscall") or b"")
        for thread in proc.numbers(f"{pid}/task") or ()
    }


def deadlock_mark(proc: ProcFS, pid: int) -> object:
    """None, unless every thread waits without a limit for another thread of the same process.

    The threads are not read at one instant, so it is a deadlock only if the mark stays the same.
    """
    waits = waits_of(proc, pid)
    if set(waits.values()) != {Wait.THREAD}:
        return None
    # A lone thread can only have been woken by a signal, and it went back to the same wait.
    statuses = (f"{pid}/task/{thread}/status" for thread in waits)
    return len(waits) == 1 or [proc.field(path, "voluntary_ctxt_switches") for path in statuses]
