"""Who owes which batch, what has arrived, and what to redo after a death. No I/O.

An interrupt can land between any two steps here. The truth is ``tasks`` and each task's
``outcome``, both of which change by one assignment; ``repair`` derives the rest from them.
"""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol

from loaderproof.loader.stats import Replacement
from loaderproof.loader.trainer.deaths import Death
from loaderproof.loader.transport.messages import Request

_MAX_HISTORY_BYTES = 1 << 20  # for each worker
_REQUEST_BYTES = 150  # beside its indices


class Outcome(Protocol):
    @property
    def changes(self) -> dict[str, bytes]:
        """To the lane's checkpoint."""

    @property
    def ends_stream(self) -> bool: ...

    @property
    def is_void(self) -> bool:
        """There is nothing to deliver: the stream had ended."""

    @property
    def replaced(self) -> Sequence[Replacement]: ...

    def open(self) -> Any:
        """Return the batch, or raise the error that stands in its place."""


@dataclasses.dataclass(frozen=True)
class Lost:
    """The outcome of a task that was given up."""

    reason: str
    ends_stream: bool = False
    is_void: bool = False
    changes: dict[str, bytes] = dataclasses.field(default_factory=dict)
    replaced: Sequence[Replacement] = ()

    def open(self) -> Any:
        raise RuntimeError(self.reason)


_AFTER_THE_END = Lost("the stream has ended", ends_stream=True, is_void=True)


class Task:
    # Defaults on the class, which cost nothing for each batch.
    outcome: Outcome | None = None
    deaths: tuple[Death, ...] = ()
    succeeded_by_another = False
    counted = False
    delivered = False
    pinning: Any = None

    def __init__(self, number: int, worker: int, request: Request) -> None:
        self.number = number
        self.worker = worker
        self.request = request


@dataclasses.dataclass(slots=True)
class Lane:
    """One worker id, through all the processes that have held it."""

    owed: collections.deque[Task] = dataclasses.field(default_factory=collections.deque)
    checkpoint: dict[str, bytes] = dataclasses.field(default_factory=dict)
    undelivered: int = 0
    # The requests that were answered, for a replay. None once there are too many.
    history: list[Request] | None = None
    history_bytes: int = 0
    # Since its last batch:
    deaths_in_a_row: int = 0
    deadlocked: bool = False
    # For the rest of the epoch:
    ended: bool = False
    given_up: Lost | None = None


class Ledger:
    def __init__(self, workers: int, prefetch: int, in_order: bool, streams: bool) -> None:
        self.lanes = [Lane(history=None if streams else []) for _ in range(workers)]
        self.tasks: dict[int, Task] = {}
        self._prefetch = prefetch
        self._in_order = in_order
        self._streams = streams
        self._issued = 0
        self.first_of_epoch = 1  # a task's number
        self._turn = 0
        self._offered: Task | None = None

    @property
    def issued_in_epoch(self) -> int:
        return self._issued + 1 - self.first_of_epoch

    @property
    def end_of_next_window(self) -> int:
        """The number of a task that comes after all that is owed, and as much again."""
        return self._issued + self._prefetch * len(self.lanes)

    def drop_tasks(self) -> None:
        self.tasks.clear()
        self._offered = None

    def begin_epoch(self) -> None:
        """Forget undelivered batches. Nothing may be owed."""
        self.drop_tasks()
        self.first_of_epoch = self._issued + 1
        self._turn = 0
        for lane in self.lanes:
            lane.undelivered = lane.deaths_in_a_row = 0
            lane.deadlocked = lane.ended = False
            lane.given_up = None

    def _next_in_turn(self) -> int:
        """Out of order, the next that has room."""
        while True:
            worker = self._turn % len(self.lanes)
            self._turn += 1
            if self._in_order or self.lanes[worker].undelivered < self._prefetch:
                return worker

    def issue(self, request: Request, succeeding: Task | None = None) -> Task:
        if succeeding:
            self.lanes[succeeding.worker].undelivered -= 1
        # Streams drop out of the rotation as they end, and the others keep their order.
        worker = succeeding.worker if succeeding and self._streams else self._next_in_turn()
        self._issued += 1
        task = self.tasks[self._issued] = Task(self._issued, worker, request)
        lane = self.lanes[worker]
        lane.owed.append(task)
        lane.undelivered += 1
        return task

    def settle(self, worker: int, outcome: Outcome) -> None:
        """Record the outcome of the oldest task that ``worker`` owes."""
        lane = self.lanes[worker]
        task = lane.owed[0]
        task.outcome = outcome
        self._advance(lane)
        if type(outcome) is not Lost:
            lane.deaths_in_a_row, lane.deadlocked = 0, False
            if lane.history is not None:
                lane.history.append(task.request)
                lane.history_bytes += len(task.request.indices) + _REQUEST_BYTES
                if lane.history_bytes > _MAX_HISTORY_BYTES:
                    lane.history = None

    def settle_without_worker(self, worker: int) -> bool:
        """Settle all that a lane owes, if no worker could or need do so."""
        lane = self.lanes[worker]
        outcome = lane.given_up
        while lane.owed and (outcome := _AFTER_THE_END if lane.ended else outcome):
            self.settle(worker, outcome)
        return bool(lane.ended or lane.given_up)

    def _advance(self, lane: Lane) -> None:
        while lane.owed and (outcome := lane.owed[0].outcome):
            lane.checkpoint |= outcome.changes
            lane.ended |= outcome.ends_stream
            lane.owed.popleft()

    def record_death(self, worker: int, death: Death) -> Task | None:
        """Count a death, and return the task that it cut short, if any."""
        lane = self.lanes[worker]
        lane.deaths_in_a_row += 1
        lane.deadlocked |= death.deadlocked
        if lane.owed and lane.owed[0].number == death.task:
            lane.owed[0].deaths += (death,)
            return lane.owed[0]
        return None

    def offer(self) -> Task | None:
        """The task to deliver next, if it is ready. It is offered until it is marked delivered."""
        task = self._offered
        while task is None or task.delivered or (task.outcome and task.outcome.is_void):
            if task:
                self.tasks.pop(task.number, None)
                self._offered = None
            for task in self.tasks.values():
                if task.outcome:
                    break
                if self._in_order:
                    return None
            else:
                return None
            self._offered = task
        return task

    def awaited_workers(self) -> list[int]:
        return [worker for worker, lane in enumerate(self.lanes) if lane.owed]

    def repair(self) -> None:
        for worker, lane in enumerate(self.lanes):
            lane.history = None  # which may lack its last request
            self._advance(lane)
            lane.owed = collections.deque(
                task for task in self.tasks.values() if task.worker == worker and not task.outcome
            )
