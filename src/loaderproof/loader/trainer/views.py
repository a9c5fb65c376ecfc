"""Stand-ins for the processes, queues and counters of torch's iterator, which scripts read."""

import dataclasses
import time
import types
from collections.abc import Callable

from loaderproof.linux import lifeline, sockets
from loaderproof.loader.launch.launcher import NEWS_SECONDS
from loaderproof.loader.trainer.engine import Engine
from loaderproof.loader.trainer.pool import Worker


class ProcessView:
    daemon = True

    def __init__(self, worker: Worker) -> None:
        self._child, self._launcher, self._line = worker.child, worker.launcher, worker.line
        launcher, child = self._launcher, self._child
        while launcher.helper and launcher.alive and child.pid is None and not child.has_ended:
            launcher.await_news()
        self.pid = self.ident = self._child.pid
        self.name = f"Process-{worker.id + 1}"

    @property
    def sentinel(self) -> int:
        return self._line.fileno()

    def is_alive(self) -> bool:
        return lifeline.is_intact(self._line)

    @property
    def exitcode(self) -> int | None:
        if not self.is_alive():
            self._launcher.await_end(self._child)
        return self._child.exitcode

    def join(self, timeout: float | None = None) -> None:
        began = time.monotonic()
        while self.is_alive() and (timeout is None or time.monotonic() - began < timeout):
            sockets.wait_readable([self._line], NEWS_SECONDS)

    def kill(self) -> None:
        lifeline.cut(self._line)

    terminate = kill

    def close(self) -> None:
        """The engine closes what is its own."""


@dataclasses.dataclass(frozen=True)
class QueueView:
    """It has a size and can be closed, but nothing can be taken from it."""

    qsize: Callable[[], int]

    def empty(self) -> bool:
        return not self.qsize()

    def full(self) -> bool:
        return False

    def close(self) -> None:
        """The engine closes what is its own."""

    cancel_join_thread = join_thread = close


@dataclasses.dataclass(frozen=True)
class EngineView:
    """``compat`` offers each method's result under torch's name for it."""

    engine: Engine

    def processes(self) -> list[ProcessView]:
        with self.engine.lock:
            return list(map(ProcessView, self.engine.pool.latest.values()))

    def result_queue(self) -> QueueView:
        return QueueView(lambda: sum(bool(task.outcome) for task in self.engine.undelivered()))

    def order_queues(self) -> list[QueueView]:
        return [QueueView(lambda lane=lane: len(lane.owed)) for lane in self.engine.ledger.lanes]  # type: ignore[misc]

    def closing_event(self) -> object:
        return types.SimpleNamespace(is_set=self.is_closed, set=self.engine.dismiss)

    def is_closed(self) -> bool:
        return self.engine.closed

    def is_open(self) -> bool:
        return not self.engine.closed

    def is_active_by_worker(self) -> list[bool]:
        return [self.is_open() and not lane.ended for lane in self.engine.ledger.lanes]

    def undelivered_by_worker(self) -> list[int]:
        return [lane.undelivered for lane in self.engine.ledger.lanes]

    def undelivered(self) -> int:
        return len(self.engine.undelivered())

    def issued(self) -> int:
        return self.engine.ledger.issued_in_epoch

    def delivered(self) -> int:
        return self.issued() - self.undelivered()

    def worker_by_task(self) -> dict[int, tuple[int]]:
        first = self.engine.ledger.first_of_epoch
        return {task.number - first: (task.worker,) for task in self.engine.undelivered()}
