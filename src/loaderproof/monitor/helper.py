"""The loop that samples in the background, in a process of its own wherever one can be started."""

import contextlib
import dataclasses
import functools
import json
import os
import signal
import socket
import time

from loaderproof.linux import lifeline, privileges, sockets
from loaderproof.linux.procfs import ProcFS
from loaderproof.monitor import log
from loaderproof.monitor.guard import Guard
from loaderproof.monitor.reader import HELPER_NAME, Reader

LOG_FAILED = b"!"  # begins a line that holds the reason
_FIRST_SECONDS = 0.1  # enough for a first figure for the CPU


@dataclasses.dataclass(frozen=True)
class Settings:
    pid: int
    start_ticks: int | None
    interval: float
    proc: str
    log_fd: int | None
    run: float  # when the monitor was started


def _append(fd: int, line: bytes) -> bytes:
    try:
        log.append(fd, line)
    except OSError as error:
        return LOG_FAILED + os.strerror(error.errno or 0).encode() + b"\n"
    return b""


def serve(settings: Settings, channel: socket.socket) -> None:
    """Send a sample at each interval, and a last one when the trainer hangs up."""
    reader = Reader(ProcFS(settings.proc), settings.pid, settings.start_ticks, is_rationed=True)
    guard, is_last = Guard(), False  # neither a slow disk nor a stuck trainer holds up the other
    due = time.monotonic() + min(settings.interval, _FIRST_SECONDS)
    while not is_last:
        is_last = sockets.wait_readable([channel], due - time.monotonic())
        line = log.encode(reader.read()._replace(run=settings.run))
        if settings.log_fd is not None:
            line += guard.run({0: functools.partial(_append, settings.log_fd, line)}).get(0, b"")
        guard.run({1: functools.partial(channel.sendall, line, socket.MSG_NOSIGNAL)})
        # A sample that is late is not made up for.
        due = max(due + settings.interval, time.monotonic() + settings.interval / 2)


def main(arguments: str) -> None:
    channel_fd, settings = json.loads(arguments)  # the lifeline and the log come next
    os.closerange(3, channel_fd)  # what the trainer's C libraries left inheritable
    os.closerange((settings["log_fd"] or channel_fd + 1) + 1, os.sysconf("SC_OPEN_MAX"))
    os.chdir("/")
    with contextlib.suppress(OSError):
        privileges.set_name(HELPER_NAME.encode())
    # A scheduler may signal every process of the job, and the log should cover what follows.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    line = socket.socket(fileno=channel_fd + 1)
    if lifeline.arm(line, os.getpid()):
        serve(Settings(**settings), socket.socket(fileno=channel_fd))
    os._exit(0)
