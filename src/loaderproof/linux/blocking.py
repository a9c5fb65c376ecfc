"""Why a process is not running, as far as /proc tells."""

import platform

from loaderproof.linux.procfs import ProcFS

_FUTEX_CALL = {"x86_64": 202, "aarch64": 98}.get(platform.machine())
_FUTEX_WAIT, _FUTEX_WAIT_BITSET, _FUTEX_PRIVATE, _FUTEX_CLOCK_REALTIME = 0, 9, 128, 256


def is_traced(proc: ProcFS, pid: int) -> bool:
    return bool(proc.field(f"{pid}/status", "TracerPid"))


def is_stopped(proc: ProcFS, pid: int) -> bool | None:
    """Whether a signal, and not a debugger, has stopped the process. None if /proc won't say."""
    stat = proc.stat(pid)
    return None if stat is None else stat.state == "T" and not is_traced(proc, pid)


def _waits_for_a_sibling(call: bytes) -> bool:
    try:
        number, _, operation, _, timeout = (int(word, 0) for word in call.split()[:5])
    except ValueError:
        return False
    command = operation & ~(_FUTEX_PRIVATE | _FUTEX_CLOCK_REALTIME)
    is_wait = number == _FUTEX_CALL and command in (_FUTEX_WAIT, _FUTEX_WAIT_BITSET)
    return is_wait and bool(operation & _FUTEX_PRIVATE) and not timeout


def deadlock_mark(proc: ProcFS, pid: int) -> object:
    """None, unless every thread waits without a limit for another thread of the same process.

    The threads are not read at one instant, so it is a deadlock only if the mark stays the same.
    """
    switches = []
    for thread in proc.numbers(f"{pid}/task") or ():
        if not _waits_for_a_sibling(proc.read(f"{pid}/task/{thread}/syscall") or b""):
            return None
        switches.append(proc.field(f"{pid}/task/{thread}/status", "voluntary_ctxt_switches"))
    # A lone thread can only have been woken by a signal, and it went back to the same wait.
    return (True if len(switches) == 1 else switches) or None
