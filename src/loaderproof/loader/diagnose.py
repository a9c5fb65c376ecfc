"""Finds out, and puts into words, where and why a worker died or stopped."""

import dataclasses
import mmap
from collections.abc import Sequence
from typing import Any

from loaderproof.linux import signals
from loaderproof.linux.procfs import ProcFS

STARTING, IDLE = -2, -1  # in place of a task's number
WHOLE_BATCH = -1  # in place of a position: collating, sending, or inside __getitems__


class Whereabouts:
    """A page, shared with the workers, on which each notes its task and its position in it."""

    def __init__(self, workers: int) -> None:
        self._slots = memoryview(mmap.mmap(-1, workers * 64)).cast("q")  # a cache line each

    def of(self, worker: int) -> memoryview:
        return self._slots[worker * 8 : worker * 8 + 2]


@dataclasses.dataclass(frozen=True)
class Death:
    cause: str
    task: int  # or STARTING or IDLE
    position: int


def describe_exit(code: int) -> str:
    return f"was killed by {signals.name_of(-code)}" if code < 0 else f"exited with status {code}"


def _brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 200 else text[:200] + "…"


def describe_place(death: Death, indices: Any, batched: bool) -> str:
    if death.task == STARTING:
        return "while starting"
    if death.task == IDLE:
        return "between batches"
    if death.position == WHOLE_BATCH:
        return f"while preparing the batch of indices {_brief(indices)}"
    if not batched:
        return f"in the sample at index {_brief(indices)}"
    return f"in the sample at index {_brief(list(indices)[death.position])}"


def explain_lost_batch(deaths: Sequence[Death], indices: Any, batched: bool) -> str:
    causes = " or ".join(dict.fromkeys(death.cause for death in deaths))
    last = deaths[-1]
    if len({death.position for death in deaths}) > 1:
        last = dataclasses.replace(last, position=WHOLE_BATCH)
    attempts = "its only attempt" if len(deaths) == 1 else f"each of {len(deaths)} attempts"
    return f"{causes} {describe_place(last, indices, batched)}, on {attempts}"


def is_stopped(pid: int) -> bool | None:
    """Whether a signal, and not a debugger, has stopped the process. None if /proc won't say."""
    proc = ProcFS()
    stat = proc.stat(pid)
    if stat is None:
        return None
    return stat.state == "T" and not proc.field(f"{pid}/status", "TracerPid")
