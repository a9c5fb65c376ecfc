"""What a process may do, and what others may see of it."""

import ctypes
import functools
import os
import signal

from loaderproof.linux.libc import checked, libc

NOBODY = 65534

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 1, 4, 15, 36
_PR_SET_PTRACER, ANY_PROCESS = 0x59616D61, -1
_CAPABILITY_VERSION_3 = 0x20080522


def _prctl(option: int, value: int | bytes) -> None:
    argument = ctypes.c_ulong(value) if isinstance(value, int) else value
    checked(libc.prctl(option, argument, *[ctypes.c_ulong(0)] * 3), "prctl")


def become_subreaper() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    """With the thread that has forked this process, to be exact."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def set_dumpable(dumpable: bool) -> None:
    _prctl(_PR_SET_DUMPABLE, int(dumpable))


@functools.cache
def let_trace(tracer: int) -> None:
    """Lift Yama's scope 1 for a process and its descendants, here and in Python's later forks.

    The kernel's other checks remain: a tracer needs the same user and group, or CAP_SYS_PTRACE.
    """
    arguments = map(ctypes.c_ulong, (tracer, 0, 0, 0))
    call = functools.partial(libc.prctl, _PR_SET_PTRACER, *arguments)
    if call() == 0:  # or there is no Yama
        os.register_at_fork(after_in_child=call)  # it has no bytecode, which could lose a Ctrl+C


def set_name(name: bytes) -> None:
    _prctl(_PR_SET_NAME, name)


def drop_capabilities() -> None:
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    checked(libc.capset(header, (ctypes.c_uint32 * 6)()), "capset")


def become_nobody() -> None:
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    set_dumpable(True)  # as an ordinary user's process is; changing uid clears it
