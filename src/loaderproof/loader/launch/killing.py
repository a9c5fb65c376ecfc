"""Kills processes, and gives up on those that a kill does not end.

A process that waits on a dead mount takes no signal until the call returns, which may be never. It
runs none of its own code again, so nothing is lost by going on without it.
"""

import os
import socket
import time
from collections.abc import Mapping

from loaderproof.linux import lifeline, sockets
from loaderproof.linux.procfs import ProcFS
from loaderproof.loader.stats import log

EXIT_SECONDS = 5.0  # for a killed process that is at work, giving its memory back
_ASLEEP_SECONDS = 0.5
_POLL_SECONDS = 0.05


def _states_of(proc: ProcFS, pid: int) -> set[str] | None:
    """Those of its threads that have not ended. None if /proc won't say."""
    if proc.stat(os.getpid()) is None:
        return None
    stats = (proc.stat(pid, thread) for thread in proc.numbers(f"{pid}/task") or ())
    return {stat.state for stat in stats if stat} - {"Z", "X"}


def kill(pids: Mapping[socket.socket, int]) -> list[socket.socket]:
    """Cut these lifelines, and wait for all at once. Returns those whose process stays."""
    for line in pids:
        lifeline.cut(line)
    proc, began, staying = ProcFS(), time.monotonic(), []
    last_ran = dict.fromkeys(pids, began)
    while last_ran := {line: at for line, at in last_ran.items() if lifeline.is_intact(line)}:
        if sockets.wait_readable(last_ran, _POLL_SECONDS):
            continue
        now = time.monotonic()
        for line, at in list(last_ran.items()):
            states = _states_of(proc, pids[line])
            if states == set():  # it has ended, and a process that it started holds the line
                del last_ran[line]
            elif states and "R" in states and now - began < EXIT_SECONDS:
                last_ran[line] = now
            elif now - at >= _ASLEEP_SECONDS:
                del last_ran[line]
                staying.append(line)
    return staying


def warn_of_survivor(label: str) -> None:
    log.warning(
        "%s can't be killed: it is blocked in the kernel, as on a dead mount. It is left behind, "
        "and keeps its memory, files and locks until that call returns.",
        label,
    )
