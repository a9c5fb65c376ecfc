"""Who is at the other end of a pipe, a socket or a file lock.

Nothing here opens or looks up a file of the other process's, since its filesystem may be hung.
"""

import contextlib
import os
import re
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from loaderproof.linux.procfs import ProcFS

_LOCK = re.compile(rb"(?m)^(\d+): +(-> )?\S+ +\S+ +\S+ +(-?\d+) +\w+:\w+:(\d+) ")
_HELD = re.compile(rb"(?m)^lock:\s+\d+: +(\S+)")
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST = 4, 20, 1
_SHOW_PEER, _PEER_ATTRIBUTE = 4, 2
_DIAG_REQUEST, _DIAG_ANSWER = struct.Struct("IHHIIBBxxIIIii"), struct.Struct("4xH26xHHI")


class Connection(NamedTuple):
    peer: str  # an address or a path, if it has one
    far_end: str  # as a link in /proc/PID/fd would read, if it is on this machine


def _links(proc: ProcFS, pid: int) -> Iterator[tuple[int, str]]:
    for fd in proc.numbers(f"{pid}/fd") or ():
        if link := proc.link(f"{pid}/fd/{fd}"):
            yield fd, link


def openers_of(proc: ProcFS, link: str, *, but_not: int | None = None) -> list[int]:
    """The processes that we can see to have this open. ``but_not`` is O_RDONLY or O_WRONLY."""

    def counts(pid: int, fd: int) -> bool:
        flags = proc.field(f"{pid}/fdinfo/{fd}", "flags", base=8)
        return flags is not None and flags & os.O_ACCMODE != but_not

    return [
        pid
        for pid in proc.numbers() or ()
        if any(found == link and counts(pid, fd) for fd, found in _links(proc, pid))
    ]


def _address(field: str) -> str:
    host, _, port = field.partition(":")
    words = [int(host[start : start + 8], 16) for start in range(0, len(host), 8)]
    packed = struct.pack(f"{len(words)}I", *words)
    text = socket.inet_ntop(socket.AF_INET if len(words) == 1 else socket.AF_INET6, packed)
    text = text.removeprefix("::ffff:") if "." in text else f"[{text}]"
    return f"{text}:{int(port, 16)}"


def _rows(proc: ProcFS, pid: int, table: str, most: int = -1) -> list[list[str]]:
    lines = os.fsdecode(proc.read(f"{pid}/net/{table}") or b"").split("\n")[1:]
    return [line.split(maxsplit=most) for line in lines if line]


def _unix_peer(inode: int) -> int:
    """0 if it has none, or is in another network namespace."""
    request = _DIAG_REQUEST.pack(
        *(_DIAG_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _REQUEST, 0, 0),
        *(socket.AF_UNIX, 0, 2**32 - 1, inode, _SHOW_PEER, -1, -1),
    )
    with (
        contextlib.suppress(OSError, struct.error),
        socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel,
    ):
        kernel.send(request)
        kind, _, attribute, peer = _DIAG_ANSWER.unpack_from(kernel.recv(4096, socket.MSG_DONTWAIT))
        if (kind, attribute) == (_SOCK_DIAG_BY_FAMILY, _PEER_ATTRIBUTE):
            return int(peer)
    return 0


def connection_of(proc: ProcFS, pid: int, link: str) -> Connection:
    inode = link.removeprefix("socket:[").removesuffix("]")
    paths = {row[6]: "".join(row[7:]) for row in _rows(proc, pid, "unix", 7) if len(row) > 6}
    if inode in paths:
        peer = _unix_peer(int(inode))
        return Connection(paths.get(str(peer)) or paths[inode], f"socket:[{peer}]" if peer else "")
    for protocol in ("tcp", "udp"):
        rows = [r for table in (protocol, protocol + "6") for r in _rows(proc, pid, table)]
        with contextlib.suppress(ValueError, IndexError, struct.error):
            for local, remote in (map(_address, row[1:3]) for row in rows if row[9] == inode):
                far = (r[9] for r in rows if (_address(r[2]), _address(r[1])) == (local, remote))
                far_end = f"socket:[{number}]" if (number := next(far, "0")) != "0" else ""
                return Connection(local if remote.endswith(":0") else remote, far_end)
    return Connection("", "")


def awaited_file(proc: ProcFS, pid: int) -> str:
    """The file for whose lock /proc/locks shows the process waiting."""
    entries = _LOCK.findall(proc.read("locks") or b"")
    inodes = {int(inode) for _, waits, owner, inode in entries if waits and int(owner) == pid}
    links = _links(proc, pid)
    return next((to for fd, to in links if proc.field(f"{pid}/fdinfo/{fd}", "ino") in inodes), "")


def holders_of(proc: ProcFS, waiter: int, path: str) -> list[int]:
    """Who holds the lock on ``path``.

    /proc/locks names who took it. If that process has closed the file or died, the lock lasts in
    the forks that have inherited the descriptor.
    """
    keepers = [
        pid
        for pid in (proc.numbers() or () if path else ())
        for fd, link in _links(proc, pid)
        if link == path and (kinds := _HELD.findall(proc.read(f"{pid}/fdinfo/{fd}") or b""))
        if pid != waiter or set(kinds) != {b"POSIX"}  # which never keeps its own process out
    ]
    entries = _LOCK.findall(proc.read("locks") or b"")
    ahead = {number for number, waits, owner, _ in entries if waits and int(owner) == waiter}
    takers = [int(owner) for number, waits, owner, _ in entries if number in ahead and not waits]
    living = [taker for taker in takers if taker > 0 and proc.stat(taker)]
    return list(dict.fromkeys([pid for pid in living if pid in keepers] or keepers or living))
