"""What a process tree uses."""

import contextlib
import ctypes
import time
from collections.abc import Callable
from pathlib import Path

import psutil

_libc = ctypes.CDLL(None)


def _tree(root: int | None) -> list[psutil.Process]:
    top = psutil.Process(root)
    return [top, *top.children(recursive=True)]


def _total(root: int | None, measure: Callable[[psutil.Process], float]) -> float:
    total = 0.0
    for process in _tree(root):
        with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            total += measure(process)
    return total


def cpu_seconds_of(process: psutil.Process) -> float:
    clock = ctypes.c_int()  # in nanoseconds, where /proc counts hundredths
    if _libc.clock_getcpuclockid(process.pid, ctypes.byref(clock)):
        raise ProcessLookupError
    return time.clock_gettime(clock.value)


def cpu_seconds() -> float:
    return _total(None, cpu_seconds_of)


def pss_mb(root: int | None = None) -> float:
    return _total(root, lambda process: process.memory_full_info().pss) / 1e6


def descriptors() -> float:
    return _total(None, psutil.Process.num_fds)


def maps() -> float:
    return _total(None, lambda p: Path(f"/proc/{p.pid}/maps").read_bytes().count(b"\n"))


def kill_tree(root: int) -> None:
    """``root`` must be an unreaped child. psutil checks the start times of the others."""
    for process in _tree(root):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
