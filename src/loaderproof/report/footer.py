"""Lines that stay at the bottom of a terminal while another program's output scrolls above."""

import contextlib
import os
from collections.abc import Sequence

_SAVE, _RESTORE, _WHOLE_SCREEN, _ERASE_BELOW = "\x1b7", "\x1b8", "\x1b[r", "\x1b[J"


class Footer:
    """Each change is one write, which the other program's can't cut into."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._height = 0

    @property
    def is_possible(self) -> bool:
        return os.isatty(self._fd) and os.environ.get("TERM", "dumb") != "dumb"

    @property
    def room(self) -> int:
        """The most lines that it takes."""
        return os.get_terminal_size(self._fd).lines // 2

    def show(self, lines: Sequence[str]) -> None:
        with contextlib.suppress(OSError):
            if os.tcgetpgrp(self._fd) != os.getpgrp():
                return  # a job in the background must leave the screen alone
            columns, rows = os.get_terminal_size(self._fd)
            height = min(max(len(lines), self._height), self.room)
            if not height:
                return
            text = ""
            if height > self._height:  # scroll the output up, out of the way
                text = self._erasure(rows) + "\x1bD" * height + f"\x1b[{height}A"
            body = "\r\n".join(line[: columns - 1] for line in lines[:height])
            region, top = f"\x1b[1;{rows - height}r", f"\x1b[{rows - height + 1};1H"
            self._height = height
            os.write(self._fd, f"{text}{_SAVE}{region}{top}{_ERASE_BELOW}{body}{_RESTORE}".encode())

    def _erasure(self, rows: int) -> str:
        top = f"\x1b[{rows - self._height + 1};1H"
        return f"{_SAVE}{_WHOLE_SCREEN}{top}{_ERASE_BELOW}{_RESTORE}" if self._height else ""

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            if self._height:
                erasure, self._height = self._erasure(os.get_terminal_size(self._fd).lines), 0
                os.write(self._fd, erasure.encode())
