"""Which file a trapped system call is about. Standalone scripts carry this source."""

import ctypes
import os
import stat
import struct
from typing import NamedTuple

from loaderproof.linux.seccomp import Call, Trap

# For each call, the position of the descriptor among its arguments.
READS = dict.fromkeys(("read", "pread", "readv", "preadv", "preadv2"), 0)
WRITES = dict.fromkeys(("write", "pwrite", "writev", "pwritev", "pwritev2", "fallocate"), 0)
# The same for those that copy in the kernel: where from, where to, the offset's address, the size.
COPIES = {"sendfile": (1, 0, 2, 3), "splice": (0, 2, 1, 4), "copy_file_range": (0, 2, 1, 4)}
# The positions of its paths. In a call whose name has "at", a folder's descriptor precedes each.
OPENS = {"open": (0,), "creat": (0,), "openat": (1,), "openat2": (1,)}
CHANGES = {
    "truncate": (0,),
    "unlink": (0,),
    "unlinkat": (1,),
    "rename": (0, 1),
    "renameat": (1, 3),
    "renameat2": (1, 3),
}
_CODE = (".py", ".pyc", ".so")  # a failed import would say nothing about a job's data


class Read(NamedTuple):
    file: str
    descriptor: int
    offset: int
    size: int  # that sound storage would give
    buffer: int  # its address; 0 for a copy in the kernel
    moves_offset: bool


def is_within(path: str, root: str) -> bool:
    return path == root or path.startswith(root.rstrip("/") + "/")


def _regular_file(trap: Trap, call: Call, descriptor: int, root: str) -> tuple[str, int] | None:
    """Its path and size."""
    path = trap.link(call, f"fd/{descriptor}")
    if not is_within(path, root) or path.endswith(_CODE):
        return None
    status = os.stat(f"{call.thread}/fd/{descriptor}", dir_fd=trap.proc)
    return (path, status.st_size) if stat.S_ISREG(status.st_mode) else None


def read_in(root: str, trap: Trap, call: Call) -> Read | None:
    """What the call reads, if that is a regular file at or below ``root``."""
    name, arguments = call.name, call.arguments
    if name not in READS and name not in COPIES:
        return None
    descriptor = ctypes.c_int(arguments[COPIES[name][0] if name in COPIES else 0]).value
    if not (found := _regular_file(trap, call, descriptor, root)):
        return None
    buffer, size, offset = arguments[1], arguments[2], arguments[3] if name[0] == "p" else -1
    if name in COPIES:
        pointer, buffer, size = arguments[COPIES[name][2]], 0, arguments[COPIES[name][3]]
        offset = struct.unpack("q", trap.peek(call, pointer, 8))[0] if pointer else -1
    elif "readv" in name:  # a short read needs only the first buffer that has room
        vectors = struct.iter_unpack("qq", trap.peek(call, buffer, 16 * min(size, 1024)))
        buffer, size = next((vector for vector in vectors if vector[1]), (0, 0))
    start = offset if offset >= 0 else trap.field(call, f"fdinfo/{descriptor}", "pos")
    size = max(min(size % 2**64, found[1] - start), 0)
    return Read(found[0], descriptor, start, size, buffer, offset < 0)


def write_in(root: str, trap: Trap, call: Call) -> str:
    """The regular file at or below ``root`` that the call writes to, if there is one."""
    if call.name not in WRITES and call.name not in COPIES:
        return ""
    position = COPIES[call.name][1] if call.name in COPIES else 0
    found = _regular_file(trap, call, ctypes.c_int(call.arguments[position]).value, root)
    return found[0] if found else ""


def paths_named(trap: Trap, call: Call) -> list[str]:
    """Absolute, and with no link in them but the last part."""
    paths = []
    for position in (OPENS | CHANGES).get(call.name, ()):
        name = os.fsdecode(trap.peek(call, call.arguments[position], 4096).partition(b"\0")[0])
        folder = ctypes.c_int(call.arguments[position - 1]).value if position else -1
        is_relative_to_folder = "at" in call.name[4:] and folder >= 0 and name[:1] != "/"
        base = trap.link(call, f"fd/{folder}" if is_relative_to_folder else "cwd")
        parent, last = os.path.split(os.path.join(base, name))
        paths.append(os.path.join(os.path.realpath(parent), last))
    return paths


def opens_to_write(trap: Trap, call: Call) -> bool:
    flags = call.arguments[OPENS[call.name][0] + 1]
    if call.name == "openat2":
        flags = struct.unpack("q", trap.peek(call, flags, 8))[0]
    return call.name == "creat" or bool(flags & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC))


def open_in(root: str, trap: Trap, call: Call) -> str:
    """The regular file at or below ``root`` that the call opens, if it exists."""
    if call.name not in OPENS:
        return ""
    path = os.path.realpath(paths_named(trap, call)[0])
    return (
        path if is_within(path, root) and os.path.isfile(path) and not path.endswith(_CODE) else ""
    )


def give_only(trap: Trap, call: Call, read: Read, size: int) -> None:
    """Answer a read with its first bytes. A trap can't change a call, so this performs it."""
    shared = trap.borrow(call, read.descriptor)
    try:
        with open(read.file, "rb") as file:  # not theirs, which O_DIRECT may tie to whole blocks
            size = trap.poke(call, read.buffer, os.pread(file.fileno(), size, read.offset))
        os.lseek(shared, size if read.moves_offset else 0, os.SEEK_CUR)
        if not trap.answer(call, size) and read.moves_offset:  # a signal came, and it starts anew
            os.lseek(shared, -size, os.SEEK_CUR)
    finally:
        os.close(shared)
