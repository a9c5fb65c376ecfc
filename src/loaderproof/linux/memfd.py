"""Shared memory that has no name in /dev/shm and holds no descriptor once mapped."""

import contextlib
import ctypes
import errno
import mmap
import os
import resource

from loaderproof.linux.libc import checked, libc

_CLOSE_ON_EXEC = 1
_MAP_FIXED = 0x10
_MADV_POPULATE_WRITE = 23

_mmap = libc["mmap"]
_mmap.restype = ctypes.c_ssize_t
_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]


def create(name: str, size: int) -> int:
    """A descriptor for ``size`` bytes of fresh memory."""
    # Asking for more would raise SIGXFSZ, which kills unless it is ignored.
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    if limit != resource.RLIM_INFINITY and size > limit:
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
    # conda builds Python against a C library so old that it has no os.memfd_create.
    if not hasattr(libc, "memfd_create"):
        raise OSError(errno.ENOSYS, "the C library has no memfd_create")
    fd = checked(libc.memfd_create(name.encode(), _CLOSE_ON_EXEC), "memfd_create")
    try:
        os.ftruncate(fd, size)
    except OSError:
        os.close(fd)
        raise
    return fd


def address_of(buffer: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def map_file(fd: int, size: int | None = None) -> mmap.mmap:
    """Map ``size`` bytes, or all, of ``fd``, which the caller may then close.

    ``mmap.mmap(fd)`` keeps a duplicate of the descriptor. An anonymous map does not, so we make
    one and lay the file over it. Python then unmaps it from C, where no Ctrl+C can get lost.
    """
    size = size or os.fstat(fd).st_size
    mapping = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    protection = mmap.PROT_READ | mmap.PROT_WRITE
    flags = mmap.MAP_SHARED | _MAP_FIXED
    checked(_mmap(address_of(mapping), size, protection, flags, fd, 0), "mmap")
    return mapping


def populate(mapping: mmap.mmap, size: int) -> None:
    """Make the first pages now, which is faster than faulting on each. Needs Linux 5.14."""
    with contextlib.suppress(OSError):
        mapping.madvise(_MADV_POPULATE_WRITE, 0, size)
