"""Shared memory on which each thread of a traced trial shows the Python line that it is at."""

import mmap
import os
import struct

_SLOTS = 1024
_SLOT = struct.Struct("i250p")  # the thread's id, and the line
OUTSIDE_PYTHON = "no Python line"


class Lineboard:
    def __init__(self, path: str) -> None:
        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            os.ftruncate(fd, _SLOTS * _SLOT.size)
            self._memory = mmap.mmap(fd, 0)
        finally:
            os.close(fd)

    def show(self, thread: int, line: bytes) -> None:
        _SLOT.pack_into(self._memory, thread % _SLOTS * _SLOT.size, thread, line)

    def line_of(self, thread: int) -> str:
        """Empty while the thread runs the probe's own code."""
        owner, line = _SLOT.unpack_from(self._memory, thread % _SLOTS * _SLOT.size)
        return str(line.decode(errors="replace")) if owner == thread else OUTSIDE_PYTHON
