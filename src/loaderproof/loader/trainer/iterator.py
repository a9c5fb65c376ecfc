"""The iterators that the user holds. Their workers end on close, on release and at exit."""

import atexit
import contextlib
import functools
import os
import threading
import time
import weakref
from typing import Any

from torch.utils.data import DataLoader

from loaderproof.linux import counters
from loaderproof.loader import hints, interrupts
from loaderproof.loader.compat import iterators
from loaderproof.loader.job import Job
from loaderproof.loader.stats import count_wait, record_replacements, stats_of
from loaderproof.loader.trainer.engine import ClosedError, Engine
from loaderproof.loader.trainer.ledger import Task
from loaderproof.loader.trainer.views import EngineView
from loaderproof.loader.transport import exceptions
from loaderproof.loader.worker import source_of
from loaderproof.options import Options

# Plain weak references: the callbacks of weakref's containers would swallow interrupts.
_running: "dict[Engine, weakref.ref[DataLoader[Any]]]" = {}
_exiting = threading.Event()


def _finish(engine: Engine) -> None:
    engine.close()
    _running.pop(engine, None)


def _close(*engines: Engine, at_exit: bool = False) -> None:
    """Dismiss all their workers before waiting for any. A Ctrl+C ends the whole wait."""
    engines, since = tuple(filter(_running.__contains__, engines)), time.monotonic()
    with contextlib.ExitStack() as stack:
        for engine in engines:
            stack.callback(_finish, engine)
            engine.dismiss()
        for engine in engines:
            engine.await_workers(since, at_exit=at_exit)


def close_iterators_of(loader: DataLoader[Any]) -> None:
    _close(*[engine for engine, owner in list(_running.items()) if owner() is loader])


@atexit.register
def _close_at_exit() -> None:
    _exiting.set()
    _close(*_running, at_exit=True)


def _disown_in_child() -> None:
    for engine in _running:
        engine.lock = threading.RLock()  # a thread that no longer exists may hold it
        engine.forget()
    _running.clear()


os.register_at_fork(after_in_child=_disown_in_child)
counters.own()  # now, or the first loop would seem to leak their descriptor


class InProcessIterator(iterators.StockInProcessIterator):
    """For ``num_workers=0``: torch's, with our counters, substitutes and errors."""

    def __init__(self, loader: DataLoader[Any], options: Options, *, drop_in: bool) -> None:
        super().__init__(loader)
        self._stats = stats_of(loader)
        job = iterators.describe_job(self, loader, options, drop_in=drop_in)
        if fetch := source_of(job).fetch_in_process(job, self._stats):
            self.use_fetch(fetch)

    def __next__(self) -> Any:
        began = time.perf_counter()
        try:
            return super().__next__()
        finally:
            count_wait(self._stats, time.perf_counter() - began)


class HardenedIterator(iterators.StockIterator):
    def __init__(self, loader: DataLoader[Any], options: Options, *, drop_in: bool) -> None:
        self._drop_in, self._options, self._stats = drop_in, options, stats_of(loader)
        self._job = job = self._set_up(loader)
        self._engine = Engine(job, loader, self.pin_function(), self._stats)
        self.engine_view = EngineView(self._engine)
        self._recorded = 0  # the last task whose substitutes are in the stats
        self._guard = interrupts.on_release(functools.partial(_close, self._engine))
        _running[self._engine] = weakref.ref(loader)
        try:
            self.begin_epoch(loader)
        except BaseException:
            self.end_workers()
            raise

    def _set_up(self, loader: DataLoader[Any]) -> Job:
        super().__init__(loader)
        return iterators.describe_job(self, loader, self._options, drop_in=self._drop_in)

    def _start_engine(self, loader: DataLoader[Any]) -> None:
        self._engine.begin_epoch(functools.partial(self.restart_sampler, loader))

    def begin_epoch(self, loader: DataLoader[Any]) -> None:
        if self._engine.closed:  # a persistent iterator that was closed, or inherited by a fork
            HardenedIterator.__init__(self, loader, self._options, drop_in=self._drop_in)
            return
        began = time.perf_counter()
        self._start_engine(loader)
        count_wait(self._stats, time.perf_counter() - began)

    def end_workers(self) -> None:
        _close(self._engine)

    def __next__(self) -> Any:
        engine, task, began = self._engine, None, time.perf_counter()
        try:
            with engine.lock:
                task, batch = self.profiled(self._prepare_delivery)
                self.count_batch()
                count_wait(self._stats, time.perf_counter() - began)
                if engine.pinner:
                    engine.pinner.ring()
                engine.delivered = task.number
            return batch
        except BaseException as error:
            if task and engine.delivered == task.number:  # interrupted, so the caller lacks it
                engine.delivered = 0
            left_behind = _exiting.is_set() and threading.current_thread().daemon
            if left_behind and isinstance(error, ClosedError):
                # Ends the thread in silence. A traceback printed now could abort the interpreter.
                raise SystemExit from None
            raise

    def _prepare_delivery(self) -> tuple[Task, Any]:
        if (task := self._engine.next_task()) is None:
            if not self.is_persistent:
                self.end_workers()
            raise StopIteration
        try:
            return task, self._open(task)
        except Exception as error:
            # The batch's own error takes its place, as in torch. One that a signal handler raised
            # must not, so open it again to tell them apart.
            try:
                self._open(task)
            except Exception:
                self._engine.delivered = task.number
                hints.add_to(error, self._job)
            if isinstance(error, StopIteration):
                if not (self._drop_in and exceptions.is_from_worker(error)):
                    raise RuntimeError(
                        "StopIteration was raised while unpickling a batch"
                    ) from error
                exceptions.warn_of_early_end(error)
            raise

    def _open(self, task: Task) -> Any:
        assert task.outcome is not None
        if (replaced := task.outcome.replaced) and task.number != self._recorded:
            record_replacements(self._stats, replaced, self._options.replace_bad_samples)
            self._recorded = task.number
        return task.outcome.open()
