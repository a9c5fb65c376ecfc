"""Sockets that no fork inherits by accident.

Hang-up is how our processes learn of each other's death, and a stray copy of a descriptor
in some later fork would hide it.
"""

import contextlib
import os
import select
import socket
import threading
from collections.abc import Iterable, Iterator

_open: set[socket.socket] = set()
_kept_at_fork: dict[int, tuple[socket.socket, ...]] = {}  # by forking thread
_no_fork = threading.RLock()


def _close_in_child() -> None:
    _no_fork.release()
    kept = _kept_at_fork.get(threading.get_ident(), ())
    _kept_at_fork.clear()
    close(*_open.difference(kept))


# The parent's hooks are C functions, so they can't swallow a Ctrl+C in the user's own forks.
os.register_at_fork(
    before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_close_in_child
)


def adopt(*ends: socket.socket) -> None:
    for end in ends:
        end.setblocking(True)  # whatever socket.setdefaulttimeout() says
        _open.add(end)


def pair(kind: int = socket.SOCK_STREAM) -> tuple[socket.socket, socket.socket]:
    with _no_fork:
        ends = socket.socketpair(socket.AF_UNIX, kind)
        adopt(*ends)
    return ends


@contextlib.contextmanager
def lent_pair(kind: int = socket.SOCK_STREAM) -> Iterator[tuple[socket.socket, socket.socket]]:
    """For handing the far end to another process. It is closed afterwards; on failure both are."""
    near, far = pair(kind)
    try:
        yield near, far
    except BaseException:
        close(near)
        raise
    finally:
        close(far)


def close(*ends: socket.socket) -> None:
    for end in ends:
        end.close()
        _open.discard(end)


def leave_to_exit(end: socket.socket) -> None:
    """Keep it open through interpreter shutdown."""
    _open.discard(end)
    end.detach()


def fork_keeping(*ends: socket.socket) -> int:
    """``os.fork``, with these of our sockets left open in the child."""
    _kept_at_fork[threading.get_ident()] = ends
    try:
        return os.fork()
    finally:
        _kept_at_fork.pop(threading.get_ident(), None)


def wait_readable(ends: Iterable[socket.socket], seconds: float | None) -> bool:
    """Wait until one of ``ends`` has data or hangs up. Closed ones are passed over."""
    poller = select.poll()
    for end in ends:
        if end.fileno() >= 0:
            poller.register(end, select.POLLIN)
    return bool(poller.poll(None if seconds is None else max(seconds, 0) * 1000))
