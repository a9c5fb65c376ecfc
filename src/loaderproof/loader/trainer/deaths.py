"""What is known of a worker's death."""

import enum
import signal
from typing import NamedTuple

from loaderproof.linux import cgroup
from loaderproof.linux.procfs import ProcFS
from loaderproof.loader.launch.launcher import describe_exit


class Trouble(enum.Enum):
    STALL = enum.auto()
    DEADLOCK = enum.auto()
    ABANDONED_LOCK = enum.auto()  # it waits for a lock that a dead worker held


class Death(NamedTuple):
    cause: str
    task: int  # or one of the status page's stand-ins for it
    position: int
    exitcode: int | None = None  # None if it is unknown, or if we killed the worker
    stack: str = ""
    trouble: Trouble | None = None  # why we ended it, if we did
    has_unwound: bool = False  # it ran its ``finally`` blocks, and so holds no lock


class OomWatch:
    """Blames one SIGKILL on the OOM killer for each OOM kill that the cgroup has counted."""

    def __init__(self) -> None:
        self._counter = cgroup.find_oom_counter(ProcFS())
        self._explained = cgroup.oom_kills(self._counter)

    def describe_exit(self, code: int) -> str:
        if code == -signal.SIGKILL and self._explained is not None:  # noqa: SIM102
            if (cgroup.oom_kills(self._counter) or 0) > self._explained:
                self._explained += 1
                return "was killed by the OOM killer (SIGKILL; its cgroup counts an OOM kill)"
        return describe_exit(code)


def with_stack(text: str, stack: str) -> str:
    return f"{text}\n{stack}" if stack else text
