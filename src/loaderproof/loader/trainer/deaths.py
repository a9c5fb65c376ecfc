"""Puts into words where a worker is, and how it died."""

import dataclasses
import signal
from collections.abc import Sequence
from typing import Any

from loaderproof.linux import cgroup
from loaderproof.linux.procfs import ProcFS
from loaderproof.loader.job import Job
from loaderproof.loader.launch.launcher import describe_exit
from loaderproof.loader.transport.exceptions import describe_index, describe_value
from loaderproof.loader.transport.status_page import IDLE, RESUMING, STARTING, WHOLE_BATCH

_PHASES = {
    STARTING: "while starting",
    RESUMING: "while catching up with the worker that it replaced",
    IDLE: "between batches",
}


@dataclasses.dataclass(frozen=True)
class Death:
    cause: str
    task: int  # or a phase
    position: int
    exitcode: int | None = None  # None if it is unknown, or if we killed the worker
    stack: str = ""
    deadlocked: bool = False
    has_unwound: bool = False  # and so holds no lock


class OomWatch:
    """Each OOM kill that the cgroup counts explains one SIGKILL."""

    def __init__(self) -> None:
        self._counter = cgroup.find_oom_counter(ProcFS())
        self._explained = cgroup.oom_kills(self._counter)

    def describe_exit(self, code: int) -> str:
        if code == -signal.SIGKILL and self._explained is not None:  # noqa: SIM102
            if (cgroup.oom_kills(self._counter) or 0) > self._explained:
                self._explained += 1
                return "was killed by the OOM killer (SIGKILL; its cgroup counts an OOM kill)"
        return describe_exit(code)


def describe_place(job: Job, task: int, position: int, indices: Any) -> str:
    if task in _PHASES:
        return _PHASES[task]
    if job.iterable:
        whole = position == WHOLE_BATCH
        return "while preparing a batch" if whole else f"in sample {position} of its stream"
    if position == WHOLE_BATCH:
        return f"while preparing the batch of indices {describe_value(indices)}"
    return describe_index(list(indices)[position] if job.batched else indices)


def common_position(deaths: Sequence[Death]) -> int:
    positions = {death.position for death in deaths}
    return positions.pop() if len(positions) == 1 else WHOLE_BATCH


def explain_lost_batch(job: Job, deaths: Sequence[Death], indices: Any) -> str:
    causes = " or ".join(dict.fromkeys(death.cause for death in deaths))
    place = describe_place(job, deaths[-1].task, common_position(deaths), indices)
    attempts = "its only attempt" if len(deaths) == 1 else f"each of {len(deaths)} attempts"
    return f"{causes} {place}, on {attempts}"


def headline(pid: int | None, death: Death) -> str:
    """torch's opening words for a fatal signal, which alerts and tests look for."""
    if death.exitcode is None or death.exitcode >= 0:
        return ""
    return (
        f"DataLoader worker (pid {pid}) is killed by signal: {signal.strsignal(-death.exitcode)}. "
    )


def with_stack(text: str, stack: str) -> str:
    return f"{text}\n{stack}" if stack else text
