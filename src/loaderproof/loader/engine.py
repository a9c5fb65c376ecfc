"""Drives an epoch: feeds the pool from the sampler, and replaces workers that die.

No Python code can be safe against an interrupt at every bytecode. So the engine marks itself dirty
while it talks to its workers. If it finds the mark on entry, it restarts them from the ledger.
"""

import dataclasses
import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from loaderproof.loader import compat, diagnose, wire
from loaderproof.loader.ledger import Ledger, Lost, Task
from loaderproof.loader.pool import Pool, Worker, log

_SLICE_SECONDS = 0.25


@dataclasses.dataclass(frozen=True)
class Settings:
    prefetch: int
    in_order: bool
    timeout: float
    max_retries: int
    shutdown_timeout: float

    @property
    def max_deaths_in_a_row(self) -> int:
        return 2 * (self.max_retries + 1)


class ClosedError(RuntimeError):
    """The iterator's workers are gone, and it has not reached the end of its epoch."""


class Engine:
    def __init__(self, job: compat.Job, settings: Settings) -> None:
        self.settings = settings
        self.pool = Pool(job)
        self.closed = False
        self.lock = threading.RLock()
        self._job = job
        self._ledger = Ledger(job.workers, settings.prefetch, settings.in_order)
        self._owner = os.getpid()
        self._sampler: Iterator[Any] = iter(())
        self._given_up: dict[int, Lost] = {}
        self._dirty = False
        self._sampling = False

    @property
    def is_inherited(self) -> bool:
        return self._owner != os.getpid()

    def begin_epoch(self, make_sampler: Callable[[], Iterator[Any]]) -> None:
        with self.lock:
            self._sampling = True  # an epoch that is half set up must not pass for an empty one
            # As in torch, batches left from the last epoch are finished: they draw random numbers.
            self._run_until(lambda: not self._ledger.awaited_workers())
            self._ledger.begin_epoch()
            self._given_up.clear()
            self._dirty = True
            for worker_id in range(self._job.workers):
                self._worker(worker_id)
            self._dirty = False
            self._sampler = make_sampler()
            for _ in range(self.settings.prefetch * self._job.workers):
                self._issue(None)
            self._sampling = False

    def next_task(self) -> Task | None:
        """The task to deliver, until it is marked delivered. None at the end of the epoch."""
        with self.lock:
            self._check_usable()
            if self._sampling:
                raise RuntimeError(
                    "This epoch can't go on: its sampler was interrupted or raised, so indices "
                    "may be missing. Start a new epoch."
                )
            ledger = self._ledger
            self._run_until(lambda: ledger.offer() or not ledger.tasks)
            task = ledger.offer()
            # One index per delivery, as in torch: a sampler may share the trainer's generator.
            if task and not task.succeeded_by_another:
                self._sampling = True
                self._issue(task)
                task.succeeded_by_another = True
                self._sampling = False
            return task

    def _check_usable(self) -> None:
        if self.is_inherited:
            raise RuntimeError(
                f"This DataLoader iterator belongs to process {self._owner} and was inherited by "
                "a fork. Call iter() on the loader in this process."
            )
        if self.closed:
            raise ClosedError("This DataLoader iterator was closed before the end of its epoch.")

    def _issue(self, succeeding: Task | None) -> None:
        try:
            indices = wire.freeze(next(self._sampler))
        except StopIteration:
            return
        self._dirty = True
        task = self._ledger.issue(indices, succeeding)
        if worker := self.pool.workers.get(task.worker):
            self.pool.order(worker, task.number, indices)
        self._dirty = False

    def _worker(self, worker_id: int) -> None:
        """Start the worker unless it runs, and give it all that is owed under its id."""
        if worker_id in self.pool.workers:
            return
        self._check_usable()
        lane = self._ledger.lanes[worker_id]
        if lost := self._given_up.get(worker_id):
            while lane.owed:
                self._ledger.settle(worker_id, lost)
            return
        worker = self.pool.start(worker_id, lane.checkpoint)
        for task in lane.owed:
            self.pool.order(worker, task.number, task.indices)

    def _run_until(self, done: Callable[[], object]) -> None:
        if self._dirty:
            self._rebuild()
        waited = unchecked = 0.0
        while True:
            self._check_usable()
            if len(self.pool.workers) < self._job.workers:
                self._dirty = True
                for worker_id in self._ledger.awaited_workers():
                    self._worker(worker_id)
                self._dirty = False
            if done():
                return
            timeout = self.settings.timeout
            if 0 < timeout <= waited:
                raise RuntimeError(f"DataLoader timed out after {timeout} seconds")
            limit = min(_SLICE_SECONDS, timeout - waited) if timeout else _SLICE_SECONDS
            began = time.monotonic()
            events = self.pool.wait(limit)
            # Capped, so that time in which the whole job was stopped doesn't count.
            elapsed = min(time.monotonic() - began, 2 * _SLICE_SECONDS)
            waited, unchecked = waited + elapsed, unchecked + elapsed
            self._check_usable()
            self._dirty = True
            for worker in self.pool.with_news(events):
                if self._hear_from(worker):
                    waited = 0.0  # as in torch, any batch that arrives restarts the timeout
            self._dirty = False
            if unchecked >= _SLICE_SECONDS:
                self.pool.resume_stopped(self._ledger.awaited_workers(), unchecked)
                unchecked = 0.0

    def _hear_from(self, worker: Worker) -> bool:
        progress = False
        try:
            for arrival in worker.arrivals():
                self._ledger.settle(worker.id, arrival)
                progress = True
        except wire.SlabRefusedError as error:
            log.warning(
                "The trainer can't map the shared memory of %s (%s). Restarting that worker; its "
                "batches will now be copied through a socket.",
                worker.label,
                error.strerror,
            )
            self.pool.use_slabs = False
            self.pool.remove(worker)
        else:
            if worker.is_gone:
                self._check_usable()  # closing looks like a death
                self._mourn(worker)
        return progress

    def _mourn(self, worker: Worker) -> None:
        worker.template.read_news()
        label = worker.label
        death = self.pool.remove(worker)
        task = self._ledger.record_death(worker.id, death)
        if task is None and death.task != diagnose.STARTING:
            death = dataclasses.replace(death, task=diagnose.IDLE)
        indices, batched = pickle.loads(task.indices) if task else None, self._job.batched
        story = f"{death.cause} {diagnose.describe_place(death, indices, batched)}"
        in_a_row = self._ledger.lanes[worker.id].deaths_in_a_row
        if task and len(task.deaths) > self.settings.max_retries:
            story = diagnose.explain_lost_batch(task.deaths, indices, batched)
            self._ledger.settle(worker.id, Lost(f"{label} {story}."))
        elif in_a_row >= self.settings.max_deaths_in_a_row:
            self._given_up[worker.id] = Lost(
                f"{label} {story}. It has died {in_a_row} times in a row without finishing a batch."
            )
        else:
            log.warning("%s %s. Replacing it and redoing its work.", label, story)

    def _rebuild(self) -> None:
        self._check_usable()
        log.warning("The DataLoader was interrupted in mid-transfer. Restarting its workers.")
        self._ledger.repair()
        for worker in list(self.pool.workers.values()):
            self.pool.remove(worker)
        self._dirty = False

    def dismiss(self) -> None:
        """The first step of ``close``, for ending several engines under one deadline."""
        self.closed = True
        if not self.is_inherited:
            self.pool.dismiss()

    def close(self, since: float | None = None) -> None:
        """Let the workers exit until the deadline, then kill them. Any thread may call it."""
        if self.is_inherited:
            return
        deadline = (since or time.monotonic()) + self.settings.shutdown_timeout
        try:
            self.dismiss()
            self.pool.await_exits(deadline)
        finally:
            # A thread that is inside next() notices within a slice, unless its sampler is stuck.
            locked = self.lock.acquire(timeout=2 * _SLICE_SECONDS)
            try:
                self.pool.destroy()
                self.forget()
            finally:
                if locked:
                    self.lock.release()

    def forget(self) -> None:
        """Let go of all shared memory that no batch of the user's needs."""
        self.closed = True
        self.pool.forget()
        self._ledger.begin_epoch()
        for lane in self._ledger.lanes:
            lane.owed.clear()
