"""Gives each forked worker its own offset in the files that were open for reading.

A fork shares offsets, so one worker's seek moves another's read. Readers of zip, tar and npz then
return the wrong record without an error.
"""

import contextlib
import fcntl
import os
import stat

from loaderproof.linux import descriptors
from loaderproof.linux.procfs import ProcFS
from loaderproof.loader.stats import log

Offsets = dict[int, tuple[descriptors.Identity, int]]  # by descriptor


def record() -> Offsets:
    """Call it before the fork, since a buffered reader relies on the offset as it is now."""
    offsets = {}
    for fd in ProcFS().numbers("self/fd") or ():
        with contextlib.suppress(OSError):
            is_read_only = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if is_read_only and stat.S_ISREG(os.fstat(fd).st_mode):
                offsets[fd] = descriptors.identity(fd), os.lseek(fd, 0, os.SEEK_CUR)
    return offsets


def _reopen(fd: int, offset: int) -> None:
    own = os.open(f"/proc/self/fd/{fd}", fcntl.fcntl(fd, fcntl.F_GETFL) & ~os.O_NOFOLLOW)
    try:
        os.lseek(own, offset, os.SEEK_SET)
        os.dup2(own, fd, os.get_inheritable(fd))
    finally:
        os.close(own)


def separate(offsets: Offsets, *, warn: bool) -> None:
    for fd, (identity, offset) in offsets.items():
        try:
            if descriptors.identity(fd) == identity:
                _reopen(fd, offset)
        except OSError as error:
            if warn:
                name = ProcFS().link(f"self/fd/{fd}") or f"descriptor {fd}"
                log.warning(
                    "DataLoader workers share their offset in %s, which can't be opened again "
                    "(%s). If the dataset reads it, open it in each worker.",
                    name,
                    error.strerror,
                )
