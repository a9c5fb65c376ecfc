"""How ``fuzz`` uses a fault."""

from dataclasses import dataclass
from typing import Literal

from loaderproof.model.action import Action, Point
from loaderproof.model.workload import HabitName

IN_STEP: tuple[Point, ...] = ("step",)
IN_SAMPLE: tuple[Point, ...] = ("sample",)
IN_WORKER: tuple[Point, ...] = ("sample", "init")
ANYWHERE: tuple[Point, ...] = ("step", "sample", "init", "teardown")


@dataclass(frozen=True)
class Recipe:
    text: str  # as in "the worker is killed"
    points: tuple[Point, ...]  # at which it may be placed
    actions: tuple[Action, ...]
    weight: int = 1
    # "death": a worker's. "ending": of the trainer or its loop. "harm": an error may be the best.
    effect: Literal["", "death", "ending", "harm"] = ""
    handles: str = ""  # a signal that the trainer needs a handler for
    always: bool = False  # at every visit to the point, from the chosen one on
    needs_main_thread: bool = False
    unfair_habits: tuple[HabitName, ...] = ()  # that would leak or print under any loader

    def __post_init__(self) -> None:
        if not self.points or not set(self.points) <= {*ANYWHERE, "fork"}:
            raise ValueError(f"points must be a tuple of {', '.join(ANYWHERE)} or fork")
        if self.weight < 1:
            raise ValueError("weight must be 1 or more")
