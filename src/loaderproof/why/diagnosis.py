"""What ``why`` has found, as plain data. With ``--json`` it is printed as it stands."""

import dataclasses
from typing import Literal

FORMAT, VERSION = "loaderproof-why", 1

Verdict = Literal["stuck", "progress", "unknown"]


@dataclasses.dataclass(frozen=True)
class Line:
    function: str
    file: str
    line: int


@dataclasses.dataclass(frozen=True)
class Party:
    """A thread that waits, or is waited for."""

    pid: int
    thread: int | None  # None if the process is dead
    role: str
    program: str
    rank: int | None
    worker: int | None
    phase: str
    batch: int | None
    sample: str | None
    cause: str
    target: str | None
    seconds: float
    has_gil: bool
    text: str  # what it does, in words that follow its name
    frames: tuple[Line, ...]  # the user's innermost, after the library's that it has called
    open_files: tuple[str, ...]  # only where the target can't be seen


@dataclasses.dataclass(frozen=True)
class Share:
    share: float
    activity: str
    frame: Line | None


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    verdict: Verdict
    cause: str
    watched_seconds: float
    chain: tuple[Party, ...]  # each waits for the next
    in_collective: tuple[Party, ...]  # the ranks that wait for the chain's first
    overdue_after: float | None  # the seconds after which an unknown counts as stuck
    looks: int  # at the trainer's frames
    waiting_share: float | None  # of those, in which it waited for data
    worker_time: tuple[Share, ...]
    advice: str
    unreadable: tuple[str, ...]
