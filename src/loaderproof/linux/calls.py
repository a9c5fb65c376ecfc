"""The system call in which a thread of another process sleeps, and what its arguments point to."""

import math
import os
import platform
import re
import select
import struct
import time
from typing import NamedTuple

from loaderproof.linux.procfs import ProcFS

# Calls that wait alike, and have the arguments that we read in the same places, share a name.
_NUMBERS = {  # on x86-64, and on AArch64
    "read": ((0, 17, 19, 45, 47, 217, 295, 327, 5), (61, 63, 65, 67, 69, 207, 212, 286, 80)),
    "write": ((1, 18, 20, 40, 44, 46, 296, 328), (64, 66, 68, 70, 71, 206, 211, 287)),
    "sync": ((74, 75), (82, 83)),
    "open": ((257,), (56,)),
    "look up": ((262, 267, 269, 332, 437, 439), (48, 78, 79, 291, 437, 439)),
    "look up here": ((2, 4, 6, 21, 89), ()),
    "connect": ((42,), (203,)),
    "accept": ((43, 288), (202, 242)),
    "lock": ((72, 73), (25, 32)),
    "poll": ((7,), ()),
    "ppoll": ((271,), (73,)),
    "select": ((23,), ()),
    "pselect": ((270,), (72,)),
    "epoll": ((232, 281), (22,)),
    "futex": ((202,), (98,)),
    "nanosleep": ((35,), (101,)),
    "clock_nanosleep": ((230,), (115,)),
    "wait4": ((61,), (260,)),
    "waitid": ((247,), (95,)),
    "pause": ((34, 130), (133,)),
}
_COLUMN = {"x86_64": 0, "aarch64": 1}.get(platform.machine())
IS_SUPPORTED = _COLUMN is not None
_NAMES = {n: name for name, row in _NUMBERS.items() if _COLUMN is not None for n in row[_COLUMN]}

FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_PRIVATE, FUTEX_CLOCK_REALTIME = 0, 9, 128, 256
_AT_CWD, _ABSOLUTE_TIME = -100, 1
_MAX_PATH, _MAX_POLLED = 4096, 64
_TIME, _POLLED = struct.Struct("qq"), struct.Struct("ihh")
_EPOLL_TARGET = re.compile(rb"tfd: *(\d+) +events: *([0-9a-f]+)")


class Call(NamedTuple):
    name: str  # empty for one that we don't know, and for a page fault
    arguments: tuple[int, ...]
    stack_pointer: int

    def integer(self, position: int) -> int:
        """An argument whose C type is ``int``."""
        return (self.arguments[position] + 2**31) % 2**32 - 2**31


def call_of(proc: ProcFS, pid: int, thread: int) -> Call | None:
    """None if the thread is running, or if we may not read its memory."""
    words = (proc.read(f"{pid}/task/{thread}/syscall") or b"").split()
    try:
        number, *arguments, stack_pointer, _ = (int(word, 0) for word in words)
    except ValueError:
        return None
    name = _NAMES.get(number, "") if len(arguments) == 6 else ""
    return Call(name, tuple(arguments), stack_pointer)


def _memory(proc: ProcFS, pid: int, address: int, size: int) -> bytes:
    return proc.read_at(f"{pid}/mem", address, size) or b""


def path_of(proc: ProcFS, pid: int, call: Call) -> str:
    """The file that the call names. Never looked up, since its filesystem may be what hangs."""
    is_here = call.name == "look up here"
    folder, address = (
        (_AT_CWD, call.arguments[0]) if is_here else (call.integer(0), call.arguments[1])
    )
    path = os.fsdecode(_memory(proc, pid, address, _MAX_PATH).partition(b"\0")[0])
    base = proc.link(f"{pid}/cwd" if folder == _AT_CWD else f"{pid}/fd/{folder}") or ""
    return os.path.join(base, path) if path else "" if folder == _AT_CWD else base


def _seconds_at(proc: ProcFS, pid: int, address: int, clock: int | None, unit: float) -> float:
    """``clock`` is given if the time is a deadline, and not a length."""
    if not address:
        return math.inf
    raw = _memory(proc, pid, address, _TIME.size)
    if len(raw) < _TIME.size:
        return 0
    whole, part = _TIME.unpack(raw)
    return float(max(whole + part * unit - (0 if clock is None else time.clock_gettime(clock)), 0))


def time_limit_of(proc: ProcFS, pid: int, call: Call) -> float:
    """The most seconds that the call will go on waiting. 0 if it has a limit that can't be read."""
    arguments, clock = call.arguments, None
    if call.name in ("poll", "epoll"):
        milliseconds = call.integer(2 if call.name == "poll" else 3)
        return math.inf if milliseconds < 0 else milliseconds / 1000
    if call.name == "futex" and arguments[1] & FUTEX_WAIT_BITSET == FUTEX_WAIT_BITSET:
        clock = time.CLOCK_REALTIME if arguments[1] & FUTEX_CLOCK_REALTIME else time.CLOCK_MONOTONIC
    elif call.name == "clock_nanosleep" and call.integer(1) & _ABSOLUTE_TIME:
        clock = time.CLOCK_MONOTONIC if call.integer(0) else time.CLOCK_REALTIME
    positions = {"nanosleep": 0, "clock_nanosleep": 2, "ppoll": 2, "futex": 3}
    position = 4 if call.name in ("select", "pselect") else positions.get(call.name)
    if position is None:
        return math.inf
    unit = 1e-6 if call.name == "select" else 1e-9
    return _seconds_at(proc, pid, arguments[position], clock, unit)


def polled_by(proc: ProcFS, pid: int, call: Call) -> list[tuple[int, bool]]:
    """The descriptors that a poll or a select watches, each with whether it is for reading."""
    first, second, third = call.arguments[:3]
    if call.name == "epoll":
        targets = _EPOLL_TARGET.findall(proc.read(f"{pid}/fdinfo/{call.integer(0)}") or b"")
        return [(int(fd), bool(int(events, 16) & select.POLLIN)) for fd, events in targets]
    if call.name in ("poll", "ppoll"):
        raw = _memory(proc, pid, first, _POLLED.size * min(second, _MAX_POLLED))
        entries = _POLLED.iter_unpack(raw[: len(raw) - len(raw) % _POLLED.size])
        return [(fd, not events & select.POLLOUT) for fd, events, _ in entries if fd >= 0]
    count, found = min(max(call.integer(0), 0), 1024), []
    for address, reads in ((second, True), (third, False)):
        bits = int.from_bytes(_memory(proc, pid, address, (count + 7) // 8), "little")
        found += [(fd, reads) for fd in range(count) if bits >> fd & 1]
    return found
