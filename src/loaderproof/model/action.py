"""What every fault is made of. Standalone scripts carry these definitions."""

import contextlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from loaderproof.model import plain
from loaderproof.model.events import Event, Fault, Missed
from loaderproof.model.job import Job

Point = Literal[
    "launch",  # a program's process has been made, and has run none of its code
    "ready",  # the subject is imported and has not been used
    "start",  # a fault-free warm-up is over
    "epoch",  # one is about to begin
    "fork",  # in an at-fork hook of the trainer's
    "init",  # in worker_init_fn
    "sample",  # in __getitem__, for the given index
    "step",  # the trainer has received the given number of batches, or readings
    "update",  # a program's optimizers have made the given number of steps in this run
    "checkpoint",  # as "step", but the trainer is saving and must be allowed to finish
    "teardown",  # the trainer is about to drop an unfinished iterator
    "dropped",  # the trainer has dropped the batches that it kept for an epoch
    "done",  # the trainer has dropped the loader and all batches
    "exit",  # the first atexit hook
    "final",  # the last atexit hook
]


class NotLandedError(Exception):
    """Its argument is the event that says why."""


@dataclass
class Visitor:
    """A process that waits at a point until it is released."""

    pid: int
    pipe: int | None

    def release(self, answer: str = "") -> None:
        if self.pipe is not None:
            with contextlib.suppress(ConnectionError):
                os.write(self.pipe, answer.encode() + b"\n")
            os.close(self.pipe)
            self.pipe = None


@dataclass(frozen=True)
class Action:
    needs = ""  # of the machine, in the words of ``loaderproof doctor``
    habit = ""  # that a dataset of ours must have, for the action to have something to hit
    may_end_any_worker = True  # so that no loader is blamed for the work that a worker left undone
    timing = ""  # if it only times other actions: what for, as a script says it
    fails_a_sample = False  # with an exception, which the trainer should then get

    def inject(self, job: Job, visitor: Visitor) -> None:
        """Runs outside the job, while ``visitor`` waits at the step's point."""
        raise NotImplementedError

    def skip(self, job: Job, visitor: Visitor) -> None:
        """Runs instead, if an earlier action of the step has not landed."""

    def traps(self) -> list[str]:
        """The system calls that must pass through ``job.calls``, from the trainer's birth on."""
        return []

    def duration(self) -> float:
        """The seconds for which it keeps its step going on purpose."""
        return 0

    def strands_files(self) -> bool:
        """Whether files may stay in /dev/shm, so that a script needs one of its own."""
        return False


plain.store_with_type(Action)


class Inside(NamedTuple):
    tell: Callable[[Event], object]
    cleanup: contextlib.ExitStack  # closed in the trainer, once the loop is over
    sample: dict[str, Any]  # the one that is being made, if any


class InsideAction(Action):
    """One that the process at the point performs itself, as it goes on."""

    def inject(self, job: Job, visitor: Visitor) -> None:
        visitor.release(repr(self))

    def perform(self, inside: Inside) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Step:
    """Actions to take, in order, when a point is reached for the given time."""

    point: Point
    index: int | None
    actions: tuple[Action, ...]
    always: bool = False  # and every time after that
    visit: int = 1  # 2 at a sample is its first retry; at "init", the second worker to start

    def __post_init__(self) -> None:
        if not 1 <= self.visit < 256:
            raise ValueError(f"visit must be from 1 to 255, not {self.visit}")

    def is_due(self, point: str, index: int | None, visit: int) -> bool:
        is_here = (point, index) == (self.point, self.index)
        return is_here and (visit == self.visit or (self.always and visit > self.visit))

    def carry_out(self, job: Job, visitor: Visitor) -> None:
        actions = iter(self.actions)
        try:
            for action in actions:
                action.inject(job, visitor)
        except NotLandedError as error:
            job.record(error.args[0])
        for action in actions:
            action.skip(job, visitor)


def perform(answer: bytes, steps: Iterable[Step], inside: Inside) -> None:
    """Perform the action, if any, that this process was released with."""
    actions = {repr(action): action for step in steps for action in step.actions}
    if not isinstance(action := actions.get(answer.decode().strip()), InsideAction):
        return
    told: list[Event] = []

    def tell(event: Event) -> None:
        told.append(event)
        inside.tell(event)

    try:
        action.perform(inside._replace(tell=tell))
    except NotLandedError as error:
        tell(error.args[0])
    except Exception as error:
        if any(isinstance(event, Fault) for event in told):
            raise  # the error is the fault
        tell(Missed(f"injecting it raised {error!r}"))
