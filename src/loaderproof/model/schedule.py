"""Scenarios: a workload, the faults to inject into it, and the best that a subject can do."""

import dataclasses
import math
import re
import shlex
import signal
from typing import Literal

from loaderproof.model.program import Program
from loaderproof.model.workload import Workload, check_import_name

SubjectKind = Literal["loader", "monitor", "command"]
SweepKind = Literal["interrupt", "eintr", "kill", "errno"]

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
    "dropped",  # the trainer has dropped the batches that it kept for an epoch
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
    "weigh",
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
    """Actions to take, in order, when a point is reached for the first or the given time."""

    point: Point
    index: int | None
    actions: tuple[Action, ...]
    always: bool = False  # and every time after that
    visit: int = 1  # 2 at a sample is its first retry; at "init", the second worker to start

    def __post_init__(self) -> None:
        if not 1 <= self.visit < 256:
            raise ValueError(f"visit must be from 1 to 255, not {self.visit}")


@dataclasses.dataclass(frozen=True)
class Pinpoint:
    """One fault of a sweep, at a line or a system call."""

    kind: SweepKind
    site: str = ""  # with none, the trial injects nothing and lists its sites
    visit: int = 1
    lasting: bool = False  # all calls that acquire the same thing fail from then on


@dataclasses.dataclass(frozen=True)
class Schedule:
    workload: Workload
    steps: tuple[Step, ...] = ()
    cold: bool = False  # in a fresh interpreter, where exit races hit at their true rate
    # How long descendants may outlive the trainer. torch_shm_manager lingers for 2 s by design.
    linger: float = 3.0
    pinpoint: Pinpoint | None = None
    best_effort: bool = False  # its steps may get in each other's way, so one that lands is enough
    programs: tuple[Program, ...] = ()  # run in the workload's place, and compared with torch


@dataclasses.dataclass(frozen=True)
class Scenario:
    name: str
    summary: str
    schedule: Schedule
    kind: SubjectKind = "loader"
    recoverable: bool = True  # if not, a clean error is the best outcome
    listed: bool = True  # in the catalogue, so that ``check --only`` can run it again


@dataclasses.dataclass(frozen=True)
class Subject:
    kind: SubjectKind
    name: str  # MODULE:ATTR, or a command's words as a shell would take them

    def __post_init__(self) -> None:
        if self.kind != "command":
            check_import_name(self.name, "torch.utils.data:DataLoader")
        elif not shlex.split(self.name):
            raise ValueError("the command is empty")
