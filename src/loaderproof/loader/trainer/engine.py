"""Drives an epoch: feeds the pool from the sampler, and replaces workers that die.

No Python code can be safe against an interrupt at every bytecode. So the engine marks itself dirty
while it talks to its workers. If it finds the mark on entry, it restarts them from the ledger.
"""

import dataclasses
import functools
import os
import pickle
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from loaderproof.loader.job import Job
from loaderproof.loader.stats import Stats, count_respawn, log
from loaderproof.loader.trainer.deaths import Death, describe_place
from loaderproof.loader.trainer.ledger import Ledger, Task
from loaderproof.loader.trainer.pinning import Pinner
from loaderproof.loader.trainer.pool import Arrival, Pool, Worker
from loaderproof.loader.trainer.recovery import Recovery
from loaderproof.loader.trainer.shutdown import GRACE_SECONDS, Shutdown
from loaderproof.loader.trainer.watchdog import Diagnosis, Trouble, Watchdog
from loaderproof.loader.transport import messages
from loaderproof.loader.transport.channel import SlabRefusedError
from loaderproof.loader.transport.status_page import IDLE, LISTENS, POSITION, TASK

_SLICE_SECONDS = 0.25
_LOCK_SECONDS = 0.02
_MAX_STACKS = 4


@dataclasses.dataclass(frozen=True)
class Settings:
    """Those of torch's arguments that only the trainer needs."""

    prefetch: int
    in_order: bool
    timeout: float
    start_context: Any
    pin: Callable[[Any], Any] | None


class ClosedError(RuntimeError):
    """The iterator's workers are gone, and it has not reached the end of its epoch."""


def _describe_place(job: Job, ledger: Ledger, worker: Worker) -> str:
    number, position = worker.status[TASK], worker.status[POSITION]
    if number == IDLE and worker.dismissed_at:
        return "while exiting"
    if task := ledger.tasks.get(number):
        return describe_place(job, number, position, pickle.loads(task.request.indices))
    return describe_place(job, min(number, IDLE), position, None)


class Engine:
    def __init__(self, job: Job, settings: Settings, stats: Stats) -> None:
        self.pool = Pool(job, settings.start_context)
        self.pinner = Pinner(settings.pin) if settings.pin else None
        self.closed = False
        self._was_interrupted = False  # an exception, such as Ctrl+C's, ended a start or a wait
        self.lock = threading.RLock()
        self._job = job
        self._settings = settings
        self._stats = stats
        self.ledger = Ledger(job.workers, settings.prefetch, settings.in_order, job.iterable)
        self._recovery = Recovery(job, self.ledger, stats, forks=self.pool.forks)
        describe = functools.partial(_describe_place, job, self.ledger)
        self._watchdog = Watchdog(self.pool, job.options.stall_timeout, stats, describe)
        self._shutdown = Shutdown(job.options.shutdown_timeout, describe)
        self._owner = os.getpid()
        self._sampler: Iterator[Any] = iter(())
        self._epoch = 0
        self._seed: int | None = None
        self._spares: bytes | None = None
        self._awaiting_replacement: set[int] = set()
        self._unchecked = 0.0
        self._dirty = False
        self._sampling = False

    @property
    def is_inherited(self) -> bool:
        return self._owner != os.getpid()

    def begin_epoch(self, restart: Callable[[], tuple[Iterator[Any], int | None]]) -> None:
        """``restart`` gives the epoch's sampler, and a DataPipe's seed."""
        with self.lock:
            self._was_interrupted = True  # unless this returns
            self._sampling = True  # an epoch that is half set up must not pass for an empty one
            # As in torch, batches left from the last epoch are finished: they draw random numbers.
            self._run_until(lambda: not self.ledger.awaited_workers())
            self.ledger.begin_epoch()
            self._epoch += 1
            self._dirty = True
            for worker_id in range(self._job.workers):
                self._worker(worker_id)
            self._dirty = False
            self._sampler, seed = restart()
            self._seed, self._spares = seed if self._epoch > 1 else None, None
            for _ in range(self._settings.prefetch * self._job.workers):
                self._issue(None)
            self._sampling = False
            if not self.pool.forks:  # torch's Process.start() waits for as much
                self._run_until(lambda: not self.pool.unprovided(), timed=False)
            if self.pinner and self._epoch == 1:
                self.pinner.start(self)
            elif self.pinner:
                self.pinner.ring()
            self._was_interrupted = False

    def next_task(self) -> Task | None:
        """The task to deliver, until it is marked delivered. None at the end of the epoch.

        The caller holds the lock.
        """
        if self.closed:
            self._refuse()
        if self._sampling:
            raise RuntimeError(
                "This epoch can't go on: its sampler was interrupted or raised, so indices may be "
                "missing. Start a new epoch."
            )
        if self._dirty:
            self._rebuild()
        ledger, pool, self._was_interrupted = self.ledger, self.pool, False
        task = ledger.offer()  # which lets go of the last batch
        if task is None or len(pool.workers) < self._job.workers:
            self._run_until(self._can_deliver)
            task = ledger.offer()
        # One index per delivery, as in torch: a sampler may share the trainer's generator.
        if task and not task.succeeded_by_another:
            self._sampling = True
            self._issue(task)
            task.succeeded_by_another = True
            self._sampling = False
        return task

    def _can_deliver(self) -> object:
        return self.ledger.offer() or not self.ledger.tasks

    def look_ahead(self) -> tuple[list[Task], list[socket.socket]]:
        """For the pinning thread: take in what has come, without waiting or starting a worker."""
        while not self.lock.acquire(timeout=_LOCK_SECONDS):
            if self.closed:  # by the lock's holder, who may be waiting for this thread
                return [], []
        try:
            if self._dirty or self.closed:
                return [], []
            self._hear(self.pool.wait(0))
            tasks = self.ledger.tasks.values()
            arrived = [t for t in tasks if t.outcome and not (t.outcome.is_void or t.delivered)]
            return arrived, [worker.channel.socket for worker in self.pool.workers.values()]
        finally:
            self.lock.release()

    def undelivered(self) -> list[Task]:
        """For any thread. It takes in what has come, unless another thread is doing so."""
        if self.lock.acquire(blocking=False):
            try:
                self.look_ahead()
            finally:
                self.lock.release()
        return [task for task in list(self.ledger.tasks.values()) if not task.delivered]

    def _refuse(self) -> NoReturn:
        """A fork finds the engine closed too."""
        if self.is_inherited:
            raise RuntimeError(
                f"This DataLoader iterator belongs to process {self._owner} and was inherited by "
                "a fork. Call iter() on the loader in this process."
            )
        raise ClosedError("This DataLoader iterator was closed before the end of its epoch.")

    def _issue(self, succeeding: Task | None) -> None:
        try:
            indices = messages.freeze(next(self._sampler))
        except StopIteration:
            return
        request = tuple.__new__(
            messages.Request, (indices, self._epoch, self._seed, self._spares, ())
        )
        if self._job.options.replace_bad_samples:
            self._spares = indices
        self._dirty = True
        task = self.ledger.issue(request, succeeding)
        if worker := self.pool.workers.get(task.worker):
            self.pool.order(worker, task.number, request)
        self._dirty = False

    def _worker(self, worker_id: int) -> None:
        """Start the worker unless it runs, and give it all that is owed under its id."""
        if worker_id in self.pool.workers or self.ledger.settle_without_worker(worker_id):
            return
        if self.closed:
            self._refuse()
        lane = self.ledger.lanes[worker_id]
        start = messages.Start(
            self._job.iterable,
            self.pool.use_slabs,
            worker_id in self.pool.latest,
            lane.checkpoint,
            self._epoch,
            self._recovery.attempt_of(worker_id),
            len(lane.history or ()),
            self._recovery.history_to_replay(worker_id),
        )
        worker = self.pool.start(worker_id, start)
        if worker_id in self._awaiting_replacement:
            self._awaiting_replacement.remove(worker_id)
            count_respawn(self._stats)
        for task in lane.owed:
            self.pool.order(worker, task.number, task.request)

    def _run_until(self, done: Callable[[], object], *, timed: bool = True) -> None:
        if self._dirty:
            self._rebuild()
        waited, timeout = 0.0, self._settings.timeout * timed
        while True:
            if self.closed:
                self._refuse()
            if len(self.pool.workers) < self._job.workers:
                self._dirty = True
                for worker_id in self.ledger.awaited_workers():
                    self._worker(worker_id)
                self._dirty = False
            if done():
                return
            if 0 < timeout <= waited:
                raise RuntimeError(self._explain_timeout())
            limit = min(_SLICE_SECONDS, timeout - waited) if timeout else _SLICE_SECONDS
            began = time.monotonic()
            try:
                events = self.pool.wait(limit)
            except BaseException:
                self._was_interrupted = True
                raise
            # Capped, so that time in which the whole job was stopped doesn't count.
            elapsed = min(time.monotonic() - began, 2 * _SLICE_SECONDS)
            waited += elapsed
            self._unchecked += elapsed
            if self.closed:
                self._refuse()
            if self._hear(events):
                waited = 0.0  # as in torch, any batch that arrives restarts the timeout
            if self._unchecked >= _SLICE_SECONDS:
                self._look_around()

    def _hear(self, events: list[tuple[int, int]]) -> bool:
        """Whether any worker sent anything."""
        progress, self._dirty = False, True
        for worker in self.pool.with_news(events):
            progress |= self._hear_from(worker)
        self._dirty = False
        return progress

    def _awaited(self) -> list[Worker]:
        return list(filter(None, map(self.pool.workers.get, self.ledger.awaited_workers())))

    def _explain_timeout(self) -> str:
        oldest_first = sorted(self._awaited(), key=lambda w: self.ledger.lanes[w.id].owed[0].number)
        held_up = map(self._watchdog.describe, oldest_first[:_MAX_STACKS])
        return "\n".join([f"DataLoader timed out after {self._settings.timeout} seconds", *held_up])

    def _look_around(self) -> None:
        waited, self._unchecked = self._unchecked, 0.0
        self._recovery.note_waiting(waited)
        watched = list(dict.fromkeys([*self._awaited(), *self.pool.unprovided()]))
        diagnoses = list(self._watchdog.inspect(watched, waited))
        self._dirty = True
        self._shutdown.interrupt([diagnosis.worker for diagnosis in diagnoses])
        for diagnosis in diagnoses:
            self._act_on(diagnosis)
        for worker in self.pool.departed():
            self._hear_from(worker)
        self._dirty = False

    def _hear_from(self, worker: Worker) -> bool:
        """Whether it sent anything."""
        progress = False
        try:
            for message in worker.arrivals():
                progress = True
                if isinstance(message, Arrival):
                    self.ledger.settle(worker.id, message)
                    continue
                self._recovery.after_resuming(worker.id, worker.label, message)
                if not message.carries_on:
                    self._retire([worker])
                    return True
        except SlabRefusedError as error:
            log.warning(
                "The trainer can't map the shared memory of %s (%s). Restarting that worker; its "
                "batches will now be copied through a socket.",
                worker.label,
                error.strerror,
            )
            self.pool.use_slabs = False
            self._retire([worker])
        else:
            if worker.is_gone:
                if self.closed:  # closing looks like a death
                    self._refuse()
                self._recover_from(worker, self.pool.remove(worker))
        return progress

    def _retire(self, workers: list[Worker]) -> None:
        """End workers that have done no wrong."""
        self._shutdown.end(workers)
        if self.closed:  # meanwhile, by another thread
            self._refuse()
        for worker in workers:
            self.pool.remove(worker)

    def _act_on(self, diagnosis: Diagnosis) -> None:
        worker = diagnosis.worker
        if diagnosis.trouble is Trouble.DEADLOCK:
            self.pool.retire_template_of(worker)  # whose copy of the lock is held for good
        has_unwound = self.pool.remove(worker).exitcode == 0
        if diagnosis.trouble is Trouble.ABANDONED_LOCK:
            self._recovery.give_up_on_lock(worker.id, worker.label, diagnosis.death)
        else:
            self._recover_from(
                worker, dataclasses.replace(diagnosis.death, has_unwound=has_unwound)
            )

    def _recover_from(self, worker: Worker, death: Death) -> None:
        self._awaiting_replacement.add(worker.id)
        if not death.has_unwound:
            self._watchdog.last_suspect_task = self.ledger.end_of_next_window
        self._recovery.after_death(worker.id, worker.label, worker.child.pid, death)

    def _rebuild(self) -> None:
        if self.closed:
            self._refuse()
        log.warning("The DataLoader was interrupted in mid-transfer. Restarting its workers.")
        self.ledger.repair()
        self._retire(list(self.pool.workers.values()))
        self._dirty = False

    def dismiss(self) -> None:
        """Tell the workers to leave. ``await_workers`` and ``close`` follow, from any thread."""
        self.closed = True
        if not self.is_inherited:
            for worker in list(self.pool.workers.values()):
                worker.dismiss()

    def _deserves_grace(self, worker: Worker) -> bool:
        """After Ctrl+C, not if it has nothing to finish, or is what the user is tired of."""
        if worker.launcher.is_starting:
            return False
        is_stuck = self._watchdog.seconds_stalled(worker) >= GRACE_SECONDS
        return not (self._was_interrupted and (is_stuck or not worker.status[LISTENS]))

    def await_workers(self, since: float, *, at_exit: bool) -> None:
        if not self.is_inherited:
            workers = list(filter(self._deserves_grace, list(self.pool.workers.values())))
            # At exit, torch waits for each worker only if it pins.
            self._shutdown.wait(workers, since, each=not at_exit or self.pinner is not None)

    def close(self) -> None:
        """Interrupt the workers that are left, and then kill them."""
        if self.is_inherited:
            return
        try:
            self.dismiss()
            self._shutdown.stop(list(self.pool.workers.values()))
        finally:
            # A thread that is inside next() notices within a slice, unless its sampler is stuck.
            locked = self.lock.acquire(timeout=2 * _SLICE_SECONDS)
            try:
                self.pool.destroy()
                self.forget()
                self._recovery.flush()
            finally:
                if locked:
                    self.lock.release()
        if self.pinner:
            self.pinner.stop()

    def forget(self) -> None:
        """Let go of all shared memory that no batch of the user's needs."""
        self.closed = True
        self.pool.forget()
        self.ledger.drop_tasks()
        for lane in self.ledger.lanes:
            lane.owed.clear()
