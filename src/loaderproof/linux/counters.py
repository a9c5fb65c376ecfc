"""Totals that a process keeps in a named memfd, where a monitor finds them through /proc.

Reading them needs nothing of the process, which may be stuck or hold its GIL.
"""

import functools
import mmap
import os
import struct
from typing import Any

from loaderproof.linux import memfd
from loaderproof.linux.procfs import ProcFS, Stat

RESPAWNS, WAIT_SECONDS, RETRIES = range(3)

_NAME = (
    "loaderproof-counters-1"  # with the layout's version, which a further total at the end keeps
)
_LAYOUT = struct.Struct("3d")


@functools.cache
def own() -> Any:
    """This process's totals, to add to. If a memfd is refused, no monitor sees them."""
    try:
        page = memfd.map_file(memfd.create(_NAME, _LAYOUT.size))
    except OSError:
        page = mmap.mmap(-1, _LAYOUT.size)
    return memoryview(page).cast("d")


os.register_at_fork(after_in_child=own.cache_clear)


def shown_by(proc: ProcFS, stat: Stat) -> dict[int, tuple[float, ...]]:
    """The totals that a process holds, by inode, since a fork also holds its parent's."""
    found = {}
    for number in proc.numbers(f"{stat.pid}/fd") or ():
        path = f"{stat.pid}/fd/{number}"
        if (proc.link(path) or "").startswith(f"/memfd:{_NAME} "):
            inode, raw = proc.inode(path), proc.read(path, _LAYOUT.size)
            if inode and raw:  # an older loader has fewer
                found[inode] = _LAYOUT.unpack(raw.ljust(_LAYOUT.size, b"\0"))
    return found
