"""Drives an epoch: feeds the workers from the sampler, and replaces those that die.

A Ctrl+C can cut Python code short at any point. So the engine enters a state before each step that
must not be left half done, and leaves it afterwards. If a later call finds it still in that state,
the step was cut short. ``closed`` is not among the states, because any thread may set it.
"""

import collections
import enum
import itertools
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn

from torch.utils.data import DataLoader

from loaderproof.loader import hints
from loaderproof.loader.job import Job
from loaderproof.loader.launch import contexts
from loaderproof.loader.stats import Stats, count_respawn, log, record_notice
from loaderproof.loader.trainer.deaths import Death, Trouble
from loaderproof.loader.trainer.lead import HELD_UP_SECONDS, Lead
from loaderproof.loader.trainer.ledger import Bookmark, Ledger, Outcome, Task
from loaderproof.loader.trainer.pinning import Pinnable, Pinner
from loaderproof.loader.trainer.pool import Arrival, Pool, Worker
from loaderproof.loader.trainer.recovery import Recovery
from loaderproof.loader.trainer.shutdown import GRACE_SECONDS, Shutdown
from loaderproof.loader.trainer.watchdog import Watchdog
from loaderproof.loader.transport import messages
from loaderproof.loader.transport.channel import SlabRefusedError
from loaderproof.loader.worker import source_of

_SLICE_SECONDS = 0.25
_LOCK_SECONDS = 0.02
_MAX_STACKS = 4


class _Epoch(enum.Enum):
    SAMPLING = enum.auto()  # if cut short, indices may be lost, so only a new epoch can follow
    RUNNING = enum.auto()
    FINISHED = enum.auto()


class _Workers(enum.Enum):
    IN_STEP = enum.auto()  # with the ledger
    MID_TRANSFER = enum.auto()  # if cut short, they are restarted from the ledger


# Looking a member up on its class is too slow for every batch.
_SAMPLING, _RUNNING, _FINISHED = _Epoch
_IN_STEP, _MID_TRANSFER = _Workers


class ClosedError(RuntimeError):
    """The iterator's workers are gone, and it has not reached the end of its epoch."""


class Progress(NamedTuple):
    """How far the user has got."""

    epoch: int  # of these workers
    bookmark: Bookmark
    undelivered: list[bytes]  # indices
    is_finished: bool


class Engine:
    def __init__(
        self, job: Job, loader: DataLoader[Any], pin: Callable[[Any], Any] | None, stats: Stats
    ) -> None:
        self._job, self._stats, self._source = job, stats, source_of(job)
        self._prefetch, self._timeout = loader.prefetch_factor or 2, loader.timeout
        self.pool = Pool(job, contexts.context_of(loader))
        self.pinner = Pinner(pin) if pin else None
        self.ledger = Ledger(job.workers, self._prefetch, loader.in_order, self._source)
        self._recovery = Recovery(job, self.ledger, stats, forks=self.pool.forks)
        describe = self._recovery.describe_place
        self._watchdog = Watchdog(self.pool, job, stats, describe)
        self._shutdown = Shutdown(job.options.shutdown_timeout, describe)
        self._lead = Lead(job, loader, self.ledger, self.pool)
        self.lock = threading.RLock()
        self.closed = False
        # The number of the task that the user got last. The iterator sets it, since it must do so
        # in one step and inside its own ``try``.
        self.delivered = 0
        self._epoch_state, self._workers_state = _FINISHED, _IN_STEP
        self._was_interrupted = False  # an exception, such as Ctrl+C's, ended a start or a wait
        self._owner = os.getpid()
        self._sampler: Iterator[Any] = iter(())
        self._epoch = 0
        self._seed: int | None = None
        self._spares: bytes | None = None
        self._refilled_after = 0  # a task's number
        self._awaiting_replacement: set[int] = set()
        self._unchecked_seconds = 0.0
        self._last_progress: Progress | None = None  # which outlasts the ledger's tasks

    @property
    def is_inherited(self) -> bool:
        return self._owner != os.getpid()

    def begin_epoch(
        self,
        restart: Callable[[], tuple[Iterator[Any], int | None]],
        stored: tuple[int, Bookmark] | None = None,
    ) -> None:
        """``restart`` gives the epoch's sampler, and a DataPipe's seed.

        A new engine can be given the number of an epoch and a bookmark in it, to carry on from.
        """
        with self.lock:
            is_first = not self._epoch
            self._was_interrupted, self._epoch_state = True, _SAMPLING  # until this returns
            # As in torch, batches left from the last epoch are finished: they draw random numbers.
            self._run_until(lambda: not self.ledger.awaited_workers())
            self.ledger.begin_epoch()
            self._epoch, bookmark = stored or (self._epoch + 1, None)
            if self._job.saves:
                self.ledger.keep_bookmark(bookmark)
            self._transfer(self._start_workers, range(self._job.workers))
            self._sampler, seed = restart()
            self._seed, self._spares = seed if self._epoch > 1 else None, None
            for _ in range(self._prefetch * self._job.workers):
                self._transfer(self._order, self._draw())
            self._epoch_state = _RUNNING
            if not self.pool.forks:  # torch's Process.start() also waits until they have the job
                self._run_until(lambda: not self.pool.not_ready(), timed=False)
            if self.pinner and is_first:
                self.pinner.start(self._look_ahead)
            elif self.pinner:
                self.pinner.ring()
            self._was_interrupted = False

    def next_task(self) -> Task | None:
        """The task to deliver, or None at the end of the epoch. The caller holds the lock."""
        if self._epoch_state is _FINISHED:
            return None
        if self.closed:
            self._refuse()
        if self._epoch_state is _SAMPLING:
            raise RuntimeError(
                "This epoch can't go on: its sampler was interrupted or raised, so indices may be "
                "missing. Start a new epoch."
            )
        if self._workers_state is _MID_TRANSFER:
            self._restart_workers()
        self._was_interrupted = False
        task = self.ledger.offer(self.delivered)  # which lets go of the last batch
        if task is None or len(self.pool.workers) < self._job.workers:
            self._run_until(self._can_deliver, leads=True)
            task = self.ledger.offered
        if task is None:
            self._epoch_state = _FINISHED
        elif task.number != self._refilled_after:
            # One draw per delivery, as in torch: a sampler may share the trainer's generator.
            self._epoch_state = _SAMPLING
            if task.number < self._lead.begins_at:
                self._transfer(self._order, self._draw())
            elif count := self._lead.orders_after(task):
                self._transfer(self._order_several, self._draw_several(count))
            self._refilled_after, self._epoch_state = task.number, _RUNNING
        return task

    def progress(self) -> Progress | None:
        """None if indices may be missing. The caller holds the lock."""
        if self._epoch_state is _SAMPLING or self.ledger.bookmark is None:
            return None
        if self._last_progress:
            return self._last_progress
        is_finished = self._epoch_state is _FINISHED
        return Progress(self._epoch, *self.ledger.bookmark_at(self.delivered), is_finished)

    def states_once_idle(self) -> list[messages.State]:
        """Those with which the workers would begin another epoch. The caller holds the lock."""
        self._run_until(lambda: not self.ledger.awaited_workers())
        return [dict(lane.state) for lane in self.ledger.lanes]

    def _can_deliver(self) -> object:
        return self.ledger.offer(self.delivered) or not self.ledger.tasks

    def _look_ahead(self) -> tuple[list[Outcome | None], list[socket.socket]] | None:
        """For the pinning thread: read what has come, without waiting or starting a worker."""
        while not self.lock.acquire(timeout=_LOCK_SECONDS):
            if self.closed:  # by the lock's holder, who may be waiting for this thread
                return None
        try:
            if self.closed or self._workers_state is _MID_TRANSFER:
                return None if self.closed else ([], [])
            self._transfer(self._receive, self.pool.wait(0))
            outcomes = [task.outcome for task in self.ledger.tasks.values()]
            return outcomes, [worker.channel.socket for worker in self.pool.workers.values()]
        finally:
            self.lock.release()

    def undelivered(self) -> list[Task]:
        """For any thread. It reads what has come, unless another thread is doing so."""
        if self.lock.acquire(blocking=False):
            try:
                self._look_ahead()
            finally:
                self.lock.release()
        return [task for task in list(self.ledger.tasks.values()) if task.number != self.delivered]

    def _refuse(self) -> NoReturn:
        if self.is_inherited:  # in a fork, every engine is marked as closed
            raise RuntimeError(
                f"This DataLoader iterator belongs to process {self._owner} and was inherited by "
                "a fork. Call iter() on the loader in this process."
            )
        raise ClosedError("This DataLoader iterator was closed before the end of its epoch.")

    def _transfer(self, step: Callable[[Any], Any], argument: Any) -> Any:
        """Run a step that changes both the workers and the ledger. It stays marked if it raises."""
        self._workers_state = _MID_TRANSFER
        result = step(argument)
        self._workers_state = _IN_STEP
        return result

    def _restart_workers(self) -> None:
        if self.closed:
            self._refuse()
        log.warning("The DataLoader was interrupted in mid-transfer. Restarting its workers.")
        self.ledger.repair()
        self._transfer(self._retire, list(self.pool.workers.values()))

    def _draw(self) -> bytes | None:
        try:
            return messages.freeze(next(self._sampler))
        except StopIteration:
            return None

    def _draw_several(self, count: int) -> list[bytes]:
        return list(itertools.islice(iter(self._draw, None), count))

    def _issue(self, indices: bytes) -> Task:
        fields = (indices, self._epoch, self._seed, self._spares, ())
        if self._job.options.replace_bad_samples:
            self._spares = indices
        return self.ledger.issue(tuple.__new__(messages.Request, fields))

    def _order(self, indices: bytes | None) -> None:
        if indices is not None:
            task = self._issue(indices)
            if worker := self.pool.workers.get(task.worker):
                self.pool.order(worker, (task.number, *task.request))

    def _order_several(self, drawn: list[bytes]) -> None:
        orders: dict[int, messages.Orders] = collections.defaultdict(messages.Orders)
        for task in map(self._issue, drawn):
            orders[task.worker].append((task.number, *task.request))
        for worker_id in orders.keys() & self.pool.workers.keys():
            self.pool.order(self.pool.workers[worker_id], orders[worker_id])

    def _run_ahead(self, held_up: float) -> None:
        """Give work to those that a straggler keeps idle."""
        if count := self._lead.orders_while_held_up(held_up):
            self._epoch_state = _SAMPLING
            self._transfer(self._order_several, self._draw_several(count))
            self._epoch_state = _RUNNING

    def _start_workers(self, worker_ids: Iterable[int]) -> None:
        """Start those that don't run and are needed, and give each all that its lane owes."""
        for worker_id in worker_ids:
            if worker_id in self.pool.workers or self.ledger.settle_without_worker(worker_id):
                continue
            if self.closed:
                self._refuse()
            is_first = not (worker_id in self.pool.latest or self.ledger.lanes[worker_id].state)
            resume = None if is_first else self._recovery.instructions_for(worker_id, self._epoch)
            start = messages.Start(self._source, self.pool.use_slabs, resume)
            worker = self.pool.start(worker_id, start)
            if worker_id in self._awaiting_replacement:
                self._awaiting_replacement.remove(worker_id)
                count_respawn(self._stats)
            for task in self.ledger.lanes[worker_id].owed:
                self.pool.order(worker, (task.number, *task.request))

    def _run_until(
        self, done: Callable[[], object], *, timed: bool = True, leads: bool = False
    ) -> None:
        if self._workers_state is _MID_TRANSFER:
            self._restart_workers()
        waited, held_up, timeout = 0.0, 0.0, self._timeout if timed else 0
        # The worker, the batch, and since when. `loaderproof why` reads this from outside, so it
        # stays one object: a freed one can be read as anything.
        awaited: tuple[int, ...] = ()
        while True:
            if self.closed:
                self._refuse()
            if len(self.pool.workers) < self._job.workers:
                self._transfer(self._start_workers, self.ledger.awaited_workers())
            if done():
                return
            if 0 < timeout <= waited:
                raise RuntimeError(self._explain_timeout())
            limit = min(_SLICE_SECONDS, timeout - waited) if timeout else _SLICE_SECONDS
            if leads and held_up < HELD_UP_SECONDS:
                limit = min(limit, HELD_UP_SECONDS)
            elif leads:
                self._run_ahead(held_up)
                limit = min(
                    limit, held_up
                )  # a straggler is slow beside the usual, whatever that is
            began = time.monotonic()
            try:
                events = self.pool.wait(limit)
            except BaseException:
                self._was_interrupted = True
                raise
            # Capped, so that time in which the whole job was stopped doesn't count.
            elapsed = min(time.monotonic() - began, 2 * _SLICE_SECONDS)
            waited, held_up = waited + elapsed, held_up + elapsed
            self._unchecked_seconds += elapsed
            if self.closed:
                self._refuse()
            if self._transfer(self._receive, events):
                waited = 0.0  # as in torch, any batch that arrives restarts the timeout
            if self._unchecked_seconds >= _SLICE_SECONDS:
                self._check_on_workers()
                if timed and (owed := self.ledger.oldest_owed()) != awaited[:2]:
                    awaited = (*owed, int(began) + 1)

    def _awaited(self) -> list[Worker]:
        return list(filter(None, map(self.pool.workers.get, self.ledger.awaited_workers())))

    def _explain_timeout(self) -> str:
        oldest_first = sorted(self._awaited(), key=lambda w: self.ledger.lanes[w.id].owed[0].number)
        held_up = map(self._watchdog.describe, oldest_first[:_MAX_STACKS])
        opening = f"DataLoader timed out after {self._timeout} seconds"
        return "\n".join([opening, *held_up, *hints.for_timeout(self._job)])

    def _check_on_workers(self) -> None:
        waited, self._unchecked_seconds = self._unchecked_seconds, 0.0
        self._recovery.note_waiting(waited)
        watched = list(dict.fromkeys([*self._awaited(), *self.pool.not_ready()]))
        self._transfer(self._remove_stuck_and_dead, dict(self._watchdog.inspect(watched, waited)))

    def _remove_stuck_and_dead(self, stuck: dict[Worker, Death]) -> None:
        self._shutdown.interrupt(list(stuck))
        self.pool.kill(stuck)
        for worker, death in stuck.items():
            if death.trouble is Trouble.DEADLOCK:
                self.pool.retire_template_of(worker)  # whose copy of the lock is held for good
            has_unwound = self.pool.remove(worker).exitcode == 0
            if death.trouble is Trouble.ABANDONED_LOCK:
                self.ledger.apply(worker.id, self._recovery.after_abandoned_lock(worker, death))
            else:
                self._recover_from(worker, death._replace(has_unwound=has_unwound))
        for worker in self.pool.departed():
            self._receive_from(worker)

    def _receive(self, events: list[tuple[int, int]]) -> bool:
        """Read from the workers that ``events`` name. True if any had sent something."""
        progress = False
        for worker in self.pool.with_news(events):
            progress |= self._receive_from(worker)
        return progress

    def _receive_from(self, worker: Worker) -> bool:
        progress, pinner = False, self.pinner
        try:
            for message in worker.arrivals():
                if isinstance(message, Arrival):
                    outcome = Pinnable(message, pinner.pin) if pinner else message
                    self.ledger.settle(worker.id, outcome)
                    progress = True
                    continue
                if isinstance(message, messages.Notice):
                    record_notice(self._stats, worker.label, *message)
                    continue
                progress = True
                self.ledger.apply(worker.id, self._recovery.after_resuming(worker, message))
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
        """End these workers gently, without counting that as a death."""
        self._shutdown.end(workers)
        if self.closed:  # another thread may have closed it meanwhile
            self._refuse()
        self.pool.kill(workers)
        for worker in workers:
            self.pool.remove(worker)

    def _recover_from(self, worker: Worker, death: Death) -> None:
        self._awaiting_replacement.add(worker.id)
        if not death.has_unwound:
            self._watchdog.last_suspect_task = self.ledger.end_of_next_window
        task = self.ledger.record_death(worker.id, death)
        self.ledger.apply(worker.id, self._recovery.after_death(worker, death, task))

    def dismiss(self) -> None:
        """Tell the workers to leave. ``await_workers`` and ``close`` follow, from any thread."""
        self.closed = True
        if not self.is_inherited:
            for worker in list(self.pool.workers.values()):
                worker.dismiss()

    def _deserves_grace(self, worker: Worker) -> bool:
        """After a Ctrl+C, don't wait for a worker that is stuck or has not begun any sample."""
        if worker.launcher.is_starting:
            return False
        is_stuck = self._watchdog.seconds_stalled(worker) >= GRACE_SECONDS
        return not (self._was_interrupted and (is_stuck or not worker.listens))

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
        self._last_progress = self.progress()
        self.pool.forget()
        self.ledger.drop_tasks()
