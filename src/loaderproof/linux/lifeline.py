"""A socket whose hang-up makes the kernel kill the process at its far end.

The usual ways to tie a child to its parent both fail: PR_SET_PDEATHSIG fires when the forking
*thread* ends, and a watcher thread never runs while the GIL is stuck. Signal-driven I/O with
SIGKILL as its signal needs nothing from the child, and follows the process rather than its pid.
"""

import contextlib
import fcntl
import os
import signal
import socket


def arm(child_end: socket.socket, pid: int) -> bool:
    """Kill ``pid`` once the other end is cut or closed. False if that has happened already."""
    fcntl.fcntl(child_end, fcntl.F_SETOWN, pid)
    fcntl.fcntl(child_end, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(child_end, fcntl.F_SETFL, fcntl.fcntl(child_end, fcntl.F_GETFL) | os.O_ASYNC)
    return is_intact(child_end)


def is_intact(end: socket.socket) -> bool:
    """Whether the other end is open and has not cut the line."""
    try:
        end.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def cut(parent_end: socket.socket) -> None:
    """Kill the child now. The line stays open, so its hang-up tells when the child is gone."""
    with contextlib.suppress(OSError):
        parent_end.send(b"x", socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)
