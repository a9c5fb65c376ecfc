"""Records which worker owes which batch, and what has arrived. It does no I/O.

Only this file changes a task or a lane, and only the engine tells it to. Others may read them.

A Ctrl+C can land between any two steps here. ``tasks`` and each task's ``outcome`` change by one
assignment each, so they are always right, and ``repair`` derives the rest from them.
"""

import collections
import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from loaderproof.loader.stats import Replacement
from loaderproof.loader.trainer.deaths import Death, Trouble
from loaderproof.loader.transport.exceptions import Captured
from loaderproof.loader.transport.messages import Request, State
from loaderproof.loader.worker.source import Source

_MAX_HISTORY_BYTES = 1 << 20  # for each worker
_REQUEST_BYTES = 150  # beside its indices


class Outcome:
    """What became of a task."""

    changes: State = {}  # noqa: RUF012
    replaced: Sequence[Replacement] = ()
    ends_lane = False
    is_void = False  # there is nothing to deliver, since the worker's data had run out

    @property
    def size(self) -> int:
        """The bytes that it holds."""
        return 0

    def open(self) -> Any:
        """Return the batch, or raise the error that stands in its place."""


class Lost(Outcome):
    def __init__(self, reason: str | Captured, ends_lane: bool, is_void: bool = False) -> None:
        self._reason, self.ends_lane, self.is_void = reason, ends_lane, is_void

    def open(self) -> Any:
        reason = self._reason
        raise RuntimeError(reason) if isinstance(reason, str) else reason.rebuild()


_AFTER_THE_END = Lost("the stream has ended", ends_lane=True, is_void=True)


class Decision(NamedTuple):
    """What recovery wants done to a lane. With no field set, its work is just redone."""

    lose_batch: str = ""  # this error takes the place of the oldest batch that it owes
    give_up: str | Captured = ""  # this error takes the place of all its batches in this epoch
    substitute: int | None = None  # the position of a sample to replace in that oldest batch
    failure: tuple[Hashable, ...] = ()  # the place of one that a new process is to try again


class Task:
    # Defaults on the class, which cost nothing for each batch.
    outcome: Outcome | None = None
    deaths: tuple[Death, ...] = ()

    def __init__(self, number: int, worker: int, request: Request) -> None:
        self.number, self.worker, self.request = number, worker, request


@dataclasses.dataclass(slots=True)
class Lane:
    """One worker id, through all the processes that have held it."""

    owed: collections.deque[Task] = dataclasses.field(default_factory=collections.deque)
    state: State = dataclasses.field(default_factory=dict)  # as of the last batch that arrived
    undelivered: int = 0
    # The requests that were answered, for a replay. None once there are too many.
    history: list[Request] | None = None
    history_bytes: int = 0
    # Since its last batch:
    deaths_in_a_row: int = 0
    deadlocks: int = 0
    failures: tuple[Hashable, ...] = ()
    # For the rest of the epoch:
    ended: bool = False
    given_up: Lost | None = None


@dataclasses.dataclass
class Bookmark:
    """Where the lanes stand as of the last batch that was delivered, for a ``state_dict``."""

    states: list[State]
    ended: list[bool]
    turn: int = 0  # the worker whose batch is next

    def pass_over(self, task: Task) -> None:
        """Doing this twice for a task changes nothing."""
        outcome, worker = task.outcome, task.worker
        assert outcome is not None
        if outcome.changes:
            self.states[worker] |= outcome.changes
        if outcome.ends_lane:
            self.ended[worker] = True
        self.turn = worker + 1


class Ledger:
    def __init__(self, workers: int, prefetch: int, in_order: bool, source: type[Source]) -> None:
        self.lanes = [Lane(history=[] if source.replays_requests else None) for _ in range(workers)]
        self.tasks: dict[int, Task] = {}
        self._prefetch = prefetch
        self._in_order = in_order
        self._can_run_out = source.can_run_out
        self._issued = 0
        self.first_of_epoch = 1  # a task's number
        self._turn = 0
        self.offered: Task | None = None
        self.bookmark: Bookmark | None = None

    @property
    def issued_in_epoch(self) -> int:
        return self._issued + 1 - self.first_of_epoch

    @property
    def end_of_next_window(self) -> int:
        """The number that the newest task will have once as many again as are prefetched follow."""
        return self._issued + self._prefetch * len(self.lanes)

    def drop_tasks(self) -> None:
        self.tasks.clear()
        self.offered = None
        for lane in self.lanes:
            lane.owed.clear()

    def begin_epoch(self) -> None:
        """Forget undelivered batches. Nothing may be owed."""
        self.drop_tasks()
        self.first_of_epoch = self._issued + 1
        self._turn = 0
        for lane in self.lanes:
            lane.undelivered = lane.deaths_in_a_row = lane.deadlocks = 0
            lane.ended, lane.given_up, lane.failures = False, None, ()

    def keep_bookmark(self, stored: Bookmark | None) -> None:
        """For the epoch that has just begun, or that carries on from a stored bookmark."""
        if stored:
            self._turn = stored.turn
            for lane, state, ended in zip(self.lanes, stored.states, stored.ended, strict=True):
                lane.state, lane.ended, lane.history = dict(state), ended, None
        states = [dict(lane.state) for lane in self.lanes]
        self.bookmark = Bookmark(states, [lane.ended for lane in self.lanes], self._turn)

    def bookmark_at(self, delivered: int) -> tuple[Bookmark, list[bytes]]:
        """A copy of it, and the indices that have been drawn and not delivered."""
        assert self.bookmark is not None
        states, ended = [dict(state) for state in self.bookmark.states], list(self.bookmark.ended)
        copy, tasks = Bookmark(states, ended, self.bookmark.turn), dict(self.tasks)
        if task := tasks.pop(delivered, None):
            copy.pass_over(task)
        return copy, [task.request.indices for task in tasks.values()]

    def _next_in_turn(self) -> int:
        """With ``in_order=False``, workers that have enough to do are passed over."""
        while True:
            worker = self._turn % len(self.lanes)
            self._turn += 1
            if self._in_order or self.lanes[worker].undelivered < self._prefetch:
                return worker

    def issue(self, request: Request) -> Task:
        """Add a task. It takes the place of the offered one, if there is one, in the prefetch."""
        if succeeding := self.offered:
            self.lanes[succeeding.worker].undelivered -= 1
        # Workers that run out drop out of the rotation, and the others keep their order.
        worker = succeeding.worker if succeeding and self._can_run_out else self._next_in_turn()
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
        self._advance(lane, outcome)
        if type(outcome) is not Lost:
            lane.deaths_in_a_row = lane.deadlocks = 0
            lane.failures = ()
            if lane.history is not None:
                lane.history.append(task.request)
                lane.history_bytes += len(task.request.indices) + _REQUEST_BYTES
                if lane.history_bytes > _MAX_HISTORY_BYTES:
                    lane.history = None

    def settle_without_worker(self, worker: int) -> bool:
        """If the lane has ended or been given up, settle all that it owes and return True."""
        lane = self.lanes[worker]
        outcome = lane.given_up
        while lane.owed and (outcome := _AFTER_THE_END if lane.ended else outcome):
            self.settle(worker, outcome)
        return bool(lane.ended or lane.given_up)

    def _advance(self, lane: Lane, outcome: Outcome) -> None:
        """Past its oldest task. Until the last line has run, ``repair`` can do this again."""
        lane.state |= outcome.changes
        lane.ended |= outcome.ends_lane
        lane.owed.popleft()

    def record_death(self, worker: int, death: Death) -> Task | None:
        """Count a death, and return the task that it cut short, if any."""
        lane = self.lanes[worker]
        lane.deaths_in_a_row += 1
        lane.deadlocks += death.trouble is Trouble.DEADLOCK
        if lane.owed and lane.owed[0].number == death.task:
            lane.owed[0].deaths += (death,)
            return lane.owed[0]
        return None

    def apply(self, worker: int, decision: Decision) -> None:
        lane = self.lanes[worker]
        lane.failures += decision.failure
        if decision.give_up:
            lane.given_up = Lost(decision.give_up, self._can_run_out)
        elif decision.lose_batch:
            self.settle(worker, Lost(decision.lose_batch, self._can_run_out))
        elif decision.substitute is not None:
            task = lane.owed[0]
            task.request = task.request._replace(fatal=(*task.request.fatal, decision.substitute))
            task.deaths, lane.deaths_in_a_row = (), 0

    def offer(self, delivered: int) -> Task | None:
        """The task to deliver next, if it is ready: the same until ``delivered`` is its number."""
        task = self.offered
        while task is None or task.number == delivered or (task.outcome and task.outcome.is_void):
            if task:
                if self.bookmark:
                    self.bookmark.pass_over(task)
                self.tasks.pop(task.number, None)
                self.offered = None
            for task in self.tasks.values():
                if task.outcome:
                    break
                if self._in_order:
                    return None
            else:
                return None
            self.offered = task
        return task

    def awaited_workers(self) -> list[int]:
        return [worker for worker, lane in enumerate(self.lanes) if lane.owed]

    def oldest_owed(self) -> tuple[int, ...]:
        """The worker, and the batch's number in the epoch. Empty if nothing is owed."""
        owed = [(lane.owed[0].number, n) for n, lane in enumerate(self.lanes) if lane.owed]
        return (min(owed)[1], min(owed)[0] - self.first_of_epoch) if owed else ()

    def repair(self) -> None:
        for worker, lane in enumerate(self.lanes):
            lane.history = None  # it may lack the last request
            if lane.owed and (outcome := lane.owed[0].outcome):
                self._advance(lane, outcome)
            lane.owed = collections.deque(
                task for task in self.tasks.values() if task.worker == worker and not task.outcome
            )
