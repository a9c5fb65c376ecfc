"""Scenarios: a workload, the faults to inject into it, and the best that a subject can do."""

import dataclasses
import math
import re
import signal
from typing import Literal

from loaderproof.model.workload import Workload

SubjectKind = Literal["loader", "monitor"]

# Where a process of the trial stops and waits for the nemesis.
Point = Literal[
    "ready",  # the subject is imported and has not been used
    "start",  # a fault-free warm-up is over
    "fork",  # in an at-fork hook of the trainer's
    "init",  # in worker_init_fn
    "sample",  # in __getitem__, for the given index
    "step",  # the trainer has received the given number of batches, or readings
    "checkpoint",  # as "step", but the trainer is saving and must be allowed to finish
    "teardown",  # the trainer is about to drop an unfinished iterator
    "done",  # the trainer has dropped the loader and all batches
    "exit",  # the first atexit hook
    "final",  # the last atexit hook
]

Target = Literal[
    "trainer",
    "group",
    "self",  # the process at the point
    "worker",  # one, chosen by the seed
    "workers",
    "writer",  # the worker that is blocked in a write
    "helpers",  # the loader's processes that fetch no data
    "shm-manager",
]

Verb = Literal[
    "signal",
    "storm",
    "pause",
    "await",
    "hold",
    "release",
    "perform",
    "deadline",
    "limit",
    "shrink-shm",
    "remove-tmpdir",
    "revoke-proc",
]


@dataclasses.dataclass(frozen=True)
class Action:
    """One move of the nemesis. ``loaderproof.scenarios.vocabulary`` explains each verb."""

    verb: Verb
    what: str = ""
    target: Target | None = None
    amount: float = 0

    def __post_init__(self) -> None:
        if self.verb in ("signal", "storm"):
            if self.what not in signal.Signals.__members__ or self.target is None:
                raise ValueError(f"can't send {self.what!r} to {self.target}")
        elif not re.fullmatch(r"[\w =-]*", self.what):  # it ends up in generated scripts
            raise ValueError(f"{self.verb} can't take {self.what!r}")
        if not 0 <= self.amount < math.inf:
            raise ValueError(f"the amount can't be {self.amount}")


@dataclasses.dataclass(frozen=True)
class Step:
    """Actions to take, in order, the first time that a process reaches a point."""

    point: Point
    index: int | None
    actions: tuple[Action, ...]
    always: bool = False  # not only the first time


@dataclasses.dataclass(frozen=True)
class Schedule:
    workload: Workload
    steps: tuple[Step, ...] = ()
    cold: bool = False  # in a fresh interpreter, where exit races hit at their true rate
    # How long descendants may outlive the trainer. torch_shm_manager lingers for 2 s by design.
    linger: float = 3.0


@dataclasses.dataclass(frozen=True)
class Scenario:
    name: str
    summary: str
    schedule: Schedule
    kind: SubjectKind = "loader"
    recoverable: bool = True  # if not, a clean error is the best outcome


@dataclasses.dataclass(frozen=True)
class Subject:
    kind: SubjectKind
    name: str

    def __post_init__(self) -> None:
        parts = self.name.replace(":", ".", 1).split(".") if isinstance(self.name, str) else [""]
        if not all(part.isidentifier() for part in parts) or ":" not in self.name:
            raise ValueError(f"{self.name!r} is not MODULE:ATTR, as in torch.utils.data:DataLoader")
