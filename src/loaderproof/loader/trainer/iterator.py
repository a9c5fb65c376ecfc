"""The iterator that the user holds, and the ends that its workers can come to."""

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
from loaderproof.loader import compat, interrupts
from loaderproof.loader.launch import contexts
from loaderproof.loader.stats import count_wait, record_replacements, stats_of
from loaderproof.loader.trainer.engine import ClosedError, Engine, Settings
from loaderproof.loader.trainer.ledger import Task
from loaderproof.loader.trainer.views import TorchAttributes
from loaderproof.loader.transport import exceptions
from loaderproof.options import Options

# Plain weak references: the callbacks of weakref's containers would swallow interrupts.
_running: "dict[Engine, weakref.ref[DataLoader[Any]]]" = {}
_exiting = threading.Event()


def _finish(engine: Engine) -> None:
    engine.close()
    _running.pop(engine, None)


def _close(*engines: Engine, at_exit: bool = False) -> None:
    """Their workers all leave at once. An interrupt ends the wait for every one of them."""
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


class HardenedIterator(TorchAttributes, compat.StockIterator):
    def __init__(self, loader: DataLoader[Any], options: Options, *, drop_in: bool) -> None:
        self._drop_in = drop_in
        self._options = options
        self._start(loader)

    def _start(self, loader: DataLoader[Any]) -> None:
        super().__init__(loader)
        settings = Settings(
            prefetch=loader.prefetch_factor or 2,
            in_order=loader.in_order,
            timeout=loader.timeout,
            start_context=contexts.context_of(loader),
            pin=self.pin_function(),
        )
        self._stats = stats_of(loader)
        job = compat.describe_job(self, loader, self._options, drop_in=self._drop_in)
        self._engine = Engine(job, settings, self._stats)
        self._is_stream, self._finished = job.iterable, False
        self._guard = interrupts.on_release(functools.partial(_close, self._engine))
        _running[self._engine] = weakref.ref(loader)
        try:
            self._reset(loader)
        except BaseException:
            self._shutdown_workers()
            raise

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        if self._engine.closed:
            self._start(loader)
            return
        self._finished, began = False, time.perf_counter()
        self._engine.begin_epoch(functools.partial(self.restart_sampler, loader))
        count_wait(self._stats, time.perf_counter() - began)

    def _shutdown_workers(self) -> None:
        _close(self._engine)

    def _next_data(self) -> Any:
        return next(self)

    def _try_put_index(self) -> None:
        """The engine keeps its own window full."""

    def __next__(self) -> Any:
        task, began = None, time.perf_counter()
        try:
            with self._engine.lock:
                task, batch = self.profiled(self._prepare_delivery)
                if self._is_stream:
                    self.warn_if_next_is_beyond_len()
                count_wait(self._stats, time.perf_counter() - began)
                self._num_yielded += 1
                if pinner := self._engine.pinner:
                    pinner.ring()
                task.delivered = True
            return batch
        except BaseException as error:
            if task:  # interrupted on the way out, so the caller has not got it
                task.delivered = False
            left_behind = _exiting.is_set() and threading.current_thread().daemon
            if left_behind and isinstance(error, ClosedError):
                # Ends the thread in silence. A traceback printed now could abort the interpreter.
                raise SystemExit from None
            raise

    def _prepare_delivery(self) -> tuple[Task, Any]:
        task = None if self._finished else self._engine.next_task()
        if task is None:
            self._finished = True
            if not self._persistent_workers:
                self._shutdown_workers()
            raise StopIteration
        try:
            return task, self._open(task)
        except Exception as error:
            # The batch's own error takes its place, as in torch. A signal handler's does not.
            task.delivered = not self._opens(task)
            if isinstance(error, StopIteration):
                if not (self._drop_in and exceptions.is_from_worker(error)):
                    raise RuntimeError(
                        "StopIteration was raised while unpickling a batch"
                    ) from error
                exceptions.warn_of_early_end(error)
            raise

    def _open(self, task: Task) -> Any:
        assert task.outcome is not None
        if (replaced := task.outcome.replaced) and not task.counted:
            record_replacements(self._stats, replaced, self._options.replace_bad_samples)
            task.counted = True
        pinner = self._engine.pinner
        return pinner.open(task) if pinner else task.outcome.open()

    def _opens(self, task: Task) -> bool:
        try:
            self._open(task)
        except Exception:
            return False
        return True
