"""Who owes which batch, what has arrived, and what to redo after a death. No I/O.

An interrupt can land between any two steps here. The truth is ``tasks`` and each task's
``outcome``, both of which change by one assignment; ``repair`` derives the rest from them.
"""

import collections
import dataclasses
from typing import Any, Protocol

from loaderproof.loader.diagnose import Death


class Outcome(Protocol):
    @property
    def random_changes(self) -> dict[str, bytes]: ...

    def open(self) -> Any:
        """Return the batch, or raise the error that stands in its place."""


@dataclasses.dataclass(frozen=True)
class Lost:
    """The outcome of a task that was given up."""

    reason: str
    random_changes: dict[str, bytes] = dataclasses.field(default_factory=dict)

    def open(self) -> Any:
        raise RuntimeError(self.reason)


@dataclasses.dataclass(slots=True, eq=False)
class Task:
    number: int
    worker: int
    indices: bytes
    outcome: Outcome | None = None
    deaths: list[Death] = dataclasses.field(default_factory=list)
    succeeded_by_another: bool = False
    delivered: bool = False


@dataclasses.dataclass(slots=True)
class Lane:
    """One worker id, through all the processes that have held it."""

    owed: collections.deque[Task] = dataclasses.field(default_factory=collections.deque)
    checkpoint: dict[str, bytes] = dataclasses.field(default_factory=dict)
    undelivered: int = 0
    deaths_in_a_row: int = 0


class Ledger:
    def __init__(self, workers: int, prefetch: int, in_order: bool) -> None:
        self.lanes = [Lane() for _ in range(workers)]
        self.tasks: dict[int, Task] = {}
        self._prefetch = prefetch
        self._in_order = in_order
        self._issued = 0
        self._turn = 0
        self._offered: Task | None = None

    def begin_epoch(self) -> None:
        """Forget undelivered batches. Nothing may be owed."""
        self.tasks.clear()
        self._offered = None
        self._turn = 0
        for lane in self.lanes:
            lane.undelivered = lane.deaths_in_a_row = 0

    def issue(self, indices: bytes, succeeding: Task | None = None) -> Task:
        """Give a batch to the next worker in turn; out of order, to the next that has room."""
        if succeeding:
            self.lanes[succeeding.worker].undelivered -= 1
        while True:
            worker = self._turn % len(self.lanes)
            self._turn += 1
            if self._in_order or self.lanes[worker].undelivered < self._prefetch:
                break
        self._issued += 1
        task = self.tasks[self._issued] = Task(self._issued, worker, indices)
        self.lanes[worker].owed.append(task)
        self.lanes[worker].undelivered += 1
        return task

    def settle(self, worker: int, outcome: Outcome) -> None:
        """Record the outcome of the oldest task that ``worker`` owes."""
        lane = self.lanes[worker]
        lane.owed[0].outcome = outcome
        self._advance(lane)
        if not isinstance(outcome, Lost):
            lane.deaths_in_a_row = 0

    def _advance(self, lane: Lane) -> None:
        while lane.owed and (outcome := lane.owed[0].outcome):
            lane.checkpoint.update(outcome.random_changes)
            lane.owed.popleft()

    def record_death(self, worker: int, death: Death) -> Task | None:
        """Count a death, and return the task that it cut short, if any."""
        lane = self.lanes[worker]
        lane.deaths_in_a_row += 1
        if lane.owed and lane.owed[0].number == death.task:
            lane.owed[0].deaths.append(death)
            return lane.owed[0]
        return None

    def offer(self) -> Task | None:
        """The task to deliver next, if it is ready. It is offered until it is marked delivered."""
        if self._offered and self._offered.delivered:
            self.tasks.pop(self._offered.number, None)
            self._offered = None
        if self._offered is None:
            for task in self.tasks.values():
                if task.outcome:
                    self._offered = task
                if task.outcome or self._in_order:
                    break
        return self._offered

    def awaited_workers(self) -> list[int]:
        return [worker for worker, lane in enumerate(self.lanes) if lane.owed]

    def repair(self) -> None:
        for worker, lane in enumerate(self.lanes):
            self._advance(lane)
            lane.owed = collections.deque(
                task for task in self.tasks.values() if task.worker == worker and not task.outcome
            )
