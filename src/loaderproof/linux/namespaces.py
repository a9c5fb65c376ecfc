"""Private pid and mount namespaces, and fresh filesystems inside them."""

import ctypes
import os
from pathlib import Path

from loaderproof.linux.libc import checked, libc

_CLONE_NEWNS, _CLONE_NEWUSER, _CLONE_NEWPID = 0x20000, 0x10000000, 0x20000000
_MS_NOSUID, _MS_NODEV, _MS_NOEXEC, _MS_REC, _MS_PRIVATE = 2, 4, 8, 1 << 14, 1 << 18


def isolate_next_child() -> None:
    """Make the next fork pid 1 of a new namespace, through a user namespace if that is needed."""
    if libc.unshare(_CLONE_NEWPID) == 0:
        return
    uid, gid = os.geteuid(), os.getegid()
    checked(libc.unshare(_CLONE_NEWUSER | _CLONE_NEWPID), "unshare")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")


class PrivateMounts:
    """Moves this process to a mount namespace from which nothing propagates.

    This is the only way to mount, so a mount can't reach the caller's own namespace.
    """

    def __init__(self) -> None:
        if os.getpid() != 1:
            raise RuntimeError("only the first process of a new pid namespace may mount")
        checked(libc.unshare(_CLONE_NEWNS), "unshare")
        checked(libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_PRIVATE), None), "mount")

    def mount_fresh(self, filesystem: str, path: str, options: str = "") -> None:
        kind = filesystem.encode()
        flags = _MS_NOSUID | _MS_NODEV | (_MS_NOEXEC if filesystem == "proc" else 0)
        result = libc.mount(kind, path.encode(), kind, ctypes.c_ulong(flags), options.encode())
        checked(result, f"mount {path}")
