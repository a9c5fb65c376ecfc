"""Signal names, and dispositions as the kernel holds them."""

import _signal  # type: ignore[import-not-found]
import ctypes
import signal
from collections.abc import Callable
from typing import Any

from loaderproof.linux.libc import checked, libc

_SIGACTION_BYTES = 256  # more than any architecture's struct sigaction
ALL = frozenset(map(int, signal.valid_signals()))


def python_handlers() -> dict[int, Callable[..., Any]]:
    # ``signal.getsignal`` makes an enum member of each answer, which takes a millisecond in all.
    return {number: handler for number in ALL if callable(handler := _signal.getsignal(number))}


def name_of(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def save_action(number: int) -> bytes:
    """What ``signal.signal`` would overwrite: flags, mask, and a handler installed from C."""
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    checked(libc.sigaction(number, None, action), "sigaction")
    return action.raw


def restore_action(number: int, action: bytes) -> None:
    checked(libc.sigaction(number, action, None), "sigaction")
