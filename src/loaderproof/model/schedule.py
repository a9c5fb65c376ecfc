"""Scenarios: a workload, the faults to inject into it, and the best that a subject can do."""

import dataclasses
import re
import shlex
from typing import Literal

from loaderproof.model.action import Action, Step
from loaderproof.model.program import Program
from loaderproof.model.workload import Workload, check_import_name

SubjectKind = Literal["loader", "monitor", "command", "training"]
SweepKind = Literal["interrupt", "eintr", "kill", "errno", "read"]


@dataclasses.dataclass(frozen=True)
class Pinpoint:
    """One fault of a sweep, at a line or a system call."""

    kind: SweepKind
    site: str = ""  # with none, the trial injects nothing and lists its sites
    visit: int = 1
    lasting: bool = False  # all calls that acquire the same thing fail from then on

    @property
    def is_at_a_call(self) -> bool:
        """Whether it takes a tracer to find it."""
        return self.kind in ("eintr", "kill", "errno")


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
    patience: float = 0  # the seconds for which a program's own time-outs may keep it idle

    @property
    def actions(self) -> list[Action]:
        return [action for step in self.steps for action in step.actions]

    @property
    def traps(self) -> list[str]:
        return sorted({name for action in self.actions for name in action.traps()})


@dataclasses.dataclass(frozen=True)
class Scenario:
    name: str
    summary: str
    schedule: Schedule
    kind: SubjectKind = "loader"
    recoverable: bool = True  # if not, a clean error is the best outcome
    listed: bool = True  # in the catalogue, so that ``check --only`` can run it again
    checkers: tuple[str, ...] = ()  # the user's own, as MODULE:ATTR

    def __post_init__(self) -> None:
        for name in self.checkers:
            check_import_name(name, "my_faults:check_logs")


@dataclasses.dataclass(frozen=True)
class Subject:
    kind: SubjectKind
    name: str  # MODULE:ATTR, a loader's short name, or a command's words as for a shell
    again: str = ""  # for a training: the command that resumes it, if that is another

    @property
    def is_program(self) -> bool:
        return self.kind in ("command", "training")

    def __post_init__(self) -> None:
        if self.kind == "loader" and re.fullmatch(r"\w[\w-]*", str(self.name), re.ASCII):
            return  # whether an adapter has that name is asked where it is needed
        if not self.is_program:
            check_import_name(self.name, "torch.utils.data:DataLoader")
        elif not shlex.split(self.name):
            raise ValueError("the command is empty")
