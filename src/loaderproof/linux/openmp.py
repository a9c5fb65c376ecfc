"""The OpenMP runtime of LLVM and Intel, which conda's builds of torch load.

In every process, each fork included, it makes a file in /dev/shm, only to notice a second copy of
itself. A process that is killed, or ends in ``os._exit``, leaves that file behind.
"""

import contextlib
import os
from collections.abc import Iterator

FILE_PREFIX = "__KMP_REGISTERED_LIB_"
_AT_FORK = "KMP_INIT_AT_FORK"


def remove_own_file() -> None:
    with contextlib.suppress(OSError):
        os.unlink(f"/dev/shm/{FILE_PREFIX}{os.getpid()}_{os.getuid()}")


@contextlib.contextmanager
def loading_for_bare_forks() -> Iterator[None]:
    """If it is loaded meanwhile, it does nothing at a fork.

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
