"""The OpenMP runtime of LLVM and Intel, which conda's builds of torch load.

In every process, each fork included, it makes a file in /dev/shm, only to notice a second copy of
itself. A process that is killed, or ends in ``os._exit``, leaves that file behind.
"""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator

from loaderproof.linux.libc import libc

FILE_PREFIX = "__KMP_REGISTERED_LIB_"
_FOLDER = "/dev/shm"
_AT_FORK = "KMP_INIT_AT_FORK"


def _holds(address: int, value: int) -> bool:
    """Whether our memory has this number there. The kernel reads it, so a bad address is safe."""
    reader, writer = os.pipe()
    try:
        size = ctypes.sizeof(ctypes.c_long)
        is_mapped = libc.write(writer, ctypes.c_void_p(address), size) == size
        return is_mapped and int.from_bytes(os.read(reader, size), sys.byteorder) == value
    finally:
        os.close(reader)
        os.close(writer)


def remove_own_file() -> None:
    """Remove it only if it is ours: in another pid namespace, a stranger may have our pid.

    The runtime writes "ADDRESS-VALUE-LIBRARY" into the file, for a variable of its own.
    """
    path = f"{_FOLDER}/{FILE_PREFIX}{os.getpid()}_{os.getuid()}"
    with contextlib.suppress(OSError, ValueError):
        with open(path, "rb") as file:
            address, value, _ = file.read(1024).split(b"-", 2)
        if _holds(int(address, 16), int(value, 16)):
            os.unlink(path)


@contextlib.contextmanager
def loading_for_bare_forks() -> Iterator[None]:
    """If the runtime is loaded inside the block, it will do nothing at a fork.

    Otherwise it aborts in the first process of a pid namespace, where it finds the file of another
    pid 1 and a /proc that is not its own.
    """
    before = os.environ.get(_AT_FORK)
    os.environ[_AT_FORK] = "FALSE"
    try:
        yield
    finally:
        del os.environ[_AT_FORK]
        os.environ.update({} if before is None else {_AT_FORK: before})
        remove_own_file()
