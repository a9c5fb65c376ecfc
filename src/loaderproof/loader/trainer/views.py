"""The engine in the shapes of torch's private attributes, for scripts that read those."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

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
    """It can be measured and closed, but holds nothing."""

    qsize: Callable[[], int]

    def empty(self) -> bool:
        return not self.qsize()

    def full(self) -> bool:
        return False

    def close(self) -> None:
        """The engine closes what is its own."""

    cancel_join_thread = join_thread = close


@dataclasses.dataclass(frozen=True)
class EventView:
    is_set: Callable[[], bool]
    set: Callable[[], None]


class _Read:
    """Not a property, so that a script can still assign to the name."""

    def __init__(self, read: Callable[[Engine], Any]) -> None:
        self._read = read

    def __get__(self, iterator: Any, kind: type | None = None) -> Any:
        return self if iterator is None else self._read(iterator._engine)


def _processes(engine: Engine) -> list[ProcessView]:
    with engine.lock:
        return list(map(ProcessView, engine.pool.latest.values()))


def _ready(engine: Engine) -> QueueView:
    return QueueView(lambda: sum(task.outcome is not None for task in engine.undelivered()))


def _owed(engine: Engine) -> list[QueueView]:
    return [QueueView(lambda lane=lane: len(lane.owed)) for lane in engine.ledger.lanes]  # type: ignore[misc]


class TorchAttributes:
    _workers = _Read(_processes)
    _data_queue = _worker_result_queue = _Read(_ready)
    _index_queues = _Read(_owed)
    _workers_done_event = _Read(lambda engine: EventView(lambda: engine.closed, engine.dismiss))
    _shutdown = _Read(lambda engine: engine.closed)
    _worker_pids_set = _Read(lambda engine: not engine.closed)
    _workers_status = _Read(lambda e: [not (e.closed or lane.ended) for lane in e.ledger.lanes])
    _workers_num_tasks = _Read(lambda engine: [lane.undelivered for lane in engine.ledger.lanes])
    _tasks_outstanding = _Read(lambda engine: len(engine.undelivered()))
    _send_idx = _Read(lambda engine: engine.ledger.issued_in_epoch)
    _rcvd_idx = _Read(lambda engine: engine.ledger.issued_in_epoch - len(engine.undelivered()))
    _task_info = _Read(
        lambda engine: {
            task.number - engine.ledger.first_of_epoch: (task.worker,)
            for task in engine.undelivered()
        }
    )
