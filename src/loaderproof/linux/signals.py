"""Signal names, and dispositions as the kernel holds them."""

import _signal  # type: ignore[import-not-found]
import contextlib
import ctypes
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from loaderproof.linux.libc import checked, libc

_SIGACTION_BYTES = 256  # more than any architecture's struct sigaction
ALL = frozenset(map(int, signal.valid_signals()))


def python_handlers() -> dict[int, Callable[..., Any]]:
    # ``signal.getsignal`` makes an enum member of each answer, which takes a millisecond in all.
    return {number: handler for number in ALL if callable(handler := _signal.getsignal(number))}


@contextlib.contextmanager
def blocked(numbers: Iterable[int] = ALL) -> Iterator[None]:
    """In this thread, and so in a process that it starts meanwhile."""
    mask = _signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield
    finally:
        _signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def name_of(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def send_to_thread(pid: int, thread: int, number: int) -> None:
    """The kernel checks that the thread is that process's."""
    if thread == pid or not hasattr(libc, "tgkill"):  # which came with glibc 2.30
        os.kill(pid, number)
    else:
        checked(libc.tgkill(pid, thread, number), "tgkill")


def save_action(number: int) -> bytes:
    """What ``signal.signal`` would overwrite: flags, mask, and a handler installed from C."""
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    checked(libc.sigaction(number, None, action), "sigaction")
    return action.raw


def restore_action(number: int, action: bytes) -> None:
    checked(libc.sigaction(number, action, None), "sigaction")
