"""Totals that a process keeps in a named memfd, where a monitor finds them through /proc.

Reading them needs nothing of the process, which may be stuck or hold its GIL.
"""

import functools
import mmap
import os
import struct
from typing import Any

from loaderproof.linux import memfd
from loaderproof.linux.procfs import ProcFS

RESPAWNS, WAIT_SECONDS = range(2)

_NAME = "loaderproof-counters-1"  # with the layout's version
_LAYOUT = struct.Struct("2d")


@functools.cache
def own() -> Any:
    """To add to. Where a memfd is refused, nobody else sees them."""
    try:
        page = memfd.map_file(memfd.create(_NAME, _LAYOUT.size))
    except OSError:
        page = mmap.mmap(-1, _LAYOUT.size)
    return memoryview(page).cast("d")


os.register_at_fork(after_in_child=own.cache_clear)


def shown_by(proc: ProcFS, pid: int, descriptors: list[int]) -> dict[int, tuple[float, ...]]:
    """By inode, since a fork still holds its parent's."""
    found = {}
    for path in (f"{pid}/fd/{number}" for number in descriptors):
        if (proc.link(path) or "").startswith(f"/memfd:{_NAME} "):
            inode, raw = proc.inode(path), proc.read(path, _LAYOUT.size)
            if inode and raw and len(raw) == _LAYOUT.size:
                found[inode] = _LAYOUT.unpack(raw)
    return found
