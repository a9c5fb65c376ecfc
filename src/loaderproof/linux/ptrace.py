"""Follows system calls from outside. It needs Linux 5.3, and no privilege over a descendant."""

import ctypes
import platform
import struct
from typing import NamedTuple

from loaderproof.linux.libc import checked, libc

IS_SUPPORTED = platform.machine() == "x86_64"
ALL_THREADS = 0x40000000  # for wait
SYSTEM_CALL_STOP = 0x85  # as a stop's signal
GROUP_STOP_EVENT = 128

_POKEUSER, _SYSCALL, _SEIZE, _INTERRUPT, _LISTEN, _GET_INFO = 6, 24, 0x4206, 0x4207, 0x4208, 0x420E
_FOLLOW_EVERYTHING = 0x1F  # marks system calls; follows fork, vfork, clone and exec
_RAX, _ORIG_RAX = 80, 120
_TGKILL = 234
_INFO = struct.Struct("B23xq6Q")
_ENTRY = 1

_ptrace = ctypes.CFUNCTYPE(*[ctypes.c_long] * 5, use_errno=True)(("ptrace", libc))


class Call(NamedTuple):
    is_entry: bool
    value: int  # on entry the call's number, on exit its result
    arguments: tuple[int, ...]


def _request(request: int, thread: int, address: int = 0, data: int = 0) -> None:
    checked(_ptrace(request, thread, address, data), "ptrace")


def seize(thread: int) -> None:
    """Until the calling thread ends. The tracee stops at once."""
    _request(_SEIZE, thread, 0, _FOLLOW_EVERYTHING)
    _request(_INTERRUPT, thread)


def resume(thread: int, signal: int = 0) -> None:
    _request(_SYSCALL, thread, 0, signal)


def leave_stopped(thread: int) -> None:
    _request(_LISTEN, thread)


def call_of(thread: int) -> Call:
    info = ctypes.create_string_buffer(_INFO.size)
    _request(_GET_INFO, thread, _INFO.size, ctypes.addressof(info))
    stage, value, *arguments = _INFO.unpack(info.raw)
    return Call(stage == _ENTRY, value, tuple(arguments))


def cancel_call(thread: int) -> None:
    _request(_POKEUSER, thread, _ORIG_RAX, -1)


def set_result(thread: int, result: int) -> None:
    _request(_POKEUSER, thread, _RAX, result)


def signal_tracee(process: int, thread: int, signal: int) -> None:
    """A tracee's id can't pass to another thread until its tracer has collected it."""
    checked(libc.syscall(_TGKILL, process, thread, signal), "tgkill")
