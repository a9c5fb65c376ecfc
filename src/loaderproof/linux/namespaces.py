"""Private pid and mount namespaces, and fresh filesystems inside them."""

import ctypes
import os
import re
from pathlib import Path

from loaderproof.linux.libc import checked, libc

_CLONE_NEWNS, _CLONE_NEWUSER, _CLONE_NEWPID = 0x20000, 0x10000000, 0x20000000
_MS_NOSUID, _MS_NODEV, _MS_NOEXEC, _MS_REC, _MS_PRIVATE = 2, 4, 8, 1 << 14, 1 << 18
_MNT_DETACH = 2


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
        where, how = os.fsencode(path), os.fsencode(options)
        checked(libc.mount(kind, where, kind, ctypes.c_ulong(flags), how), f"mount {path}")


def has_mount_below(folder: str) -> bool:
    escaped = re.sub(r"[ \t\n\\]", lambda found: f"\\{ord(found[0]):03o}", folder)
    lines = os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).split("\n")[:-1]
    return any(line.split(" ")[4].startswith(f"{escaped}/") for line in lines)


def mount_layer(mounts: PrivateMounts, path: str, scratch: Path, options: str = "") -> None:
    """Cover a folder with a view of itself, whose changes go to a fresh tmpfs and not to it.

    ``scratch`` is an empty folder. The tmpfs is put together there, and then hidden again.
    """
    mounts.mount_fresh("tmpfs", str(scratch), options)
    try:
        for name in ("upper", "work"):
            (scratch / name).mkdir()
        (scratch / "upper").chmod(os.stat(path).st_mode)
        lower, at = (re.sub(r"([,:\\])", r"\\\1", str(each)) for each in (path, scratch))
        layers = f"lowerdir={lower},upperdir={at}/upper,workdir={at}/work"
        # In a user namespace it can keep its own records only in ordinary attributes.
        mounts.mount_fresh("overlay", path, f"{layers},userxattr" if os.geteuid() else layers)
    finally:
        checked(libc.umount2(os.fsencode(scratch), _MNT_DETACH), "umount")
