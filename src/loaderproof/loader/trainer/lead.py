"""Decides how many batches are ordered beyond torch's prefetch. The engine orders them.

Each batch goes to the worker that torch would give it to, so a deeper window changes nothing but
when the sampler is asked, and when the samples are read. ``safe_draws`` says how far that is known
not to matter.
"""

import ctypes
import math
import mmap
import statistics
import time
from multiprocessing import managers, shared_memory, sharedctypes
from typing import Any

import numpy as np
import torch
from torch.utils import data

from loaderproof.loader.job import Job, chose_prefetch
from loaderproof.loader.stats import log
from loaderproof.loader.trainer.ledger import Ledger, Task
from loaderproof.loader.trainer.pool import Pool
from loaderproof.loader.worker import reach

HELD_UP_SECONDS = 0.05  # a shorter wait may be the scheduler's doing
_TIMES_THE_USUAL = 3
# Fresh shared memory can come this slowly. Each batch of a lead needs some, so a lead that answered
# a shorter wait would cause the next one.
_FRESH_BYTES_A_SECOND = 100e6
_MAX_BATCHES, _MAX_BYTES = 64, 256 << 20  # for each worker; for all of them
_CALM_WINDOWS = 16  # with no straggler, after which the lead is halved
# Where batches follow each other this fast, waking a process for each costs more than making it.
# Larger ones would only push each other out of the processor's cache.
_QUICK_SECONDS, _QUICK_BYTES = 0.001, 16 << 10
_BATCHES_PER_LOOK = 256
_DEFAULT_PREFETCH = 2
_SHARED: tuple[type, ...] = (
    sharedctypes.SynchronizedBase,
    managers.BaseProxy,
    shared_memory.SharedMemory,
    ctypes.Array,
    ctypes.Structure,
    ctypes.c_int.__mro__[1],  # the base of the simple types
    mmap.mmap,
)


def safe_draws(job: Job, loader: data.DataLoader[Any]) -> int:
    """How many of an epoch's batches can be drawn early without anyone seeing it."""
    is_left_to_us = not chose_prefetch(loader) and loader.prefetch_factor == _DEFAULT_PREFETCH
    # After a break, persistent workers finish what was ordered, and its draws shape the next epoch.
    if not is_left_to_us or loader.persistent_workers or not loader.in_order:
        return 0
    outer: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    sampler = outer.sampler if type(outer) is data.BatchSampler else outer
    # These fix the whole order when they give their first index.
    is_fixed = type(sampler) in (
        data.SequentialSampler,
        data.DistributedSampler,
        data.WeightedRandomSampler,
    )
    if type(sampler) is data.RandomSampler:
        # With the user's generator, it may draw only for its first batch and its last. A resumed
        # epoch does not know which batch is its last.
        is_one_pass = not sampler.replacement and len(sampler) <= len(sampler.data_source)
        is_fixed = sampler.generator is None or (is_one_pass and not job.saves)
    return len(outer) - 1 if is_fixed else 0


def _is_shared(value: Any) -> bool:
    """Whether the trainer could change it under the workers, as for a curriculum."""
    if isinstance(value, np.ndarray):
        return value.flags.writeable and _is_shared(value.base)
    if isinstance(value, torch.Tensor):
        return value.layout is torch.strided and value.is_shared()
    if isinstance(value, mmap.mmap | memoryview):
        return not (getattr(value, "closed", False) or memoryview(value).readonly)
    return isinstance(value, _SHARED)


class Lead:
    def __init__(self, job: Job, loader: data.DataLoader[Any], ledger: Ledger, pool: Pool) -> None:
        self._job, self._ledger, self._pool = job, ledger, pool
        self._batcher = loader.batch_sampler
        self._safe_draws = safe_draws(job, loader)
        self._window = _DEFAULT_PREFETCH * job.workers  # torch's
        self._is_checked, self._is_quick = False, False
        self._for_stragglers = 0  # batches, like the other parts of the lead
        # Enough samples in hand to keep every thread busy.
        calls = 1 if job.fetches_in_bulk else job.batch_size or 1
        self._for_threads = job.workers * math.ceil(job.options.fetch_threads / calls)
        self._largest = 1  # the bytes of a batch
        self._last_held_up = 0  # a task's number
        self._last_look = 0, time.monotonic()
        self._most_in_hand = 0  # up to this many, no order is due
        # Ahead of the task with this number, each delivery is followed by one order, as in torch.
        self.begins_at: float = math.inf
        if self._safe_draws:
            self.begins_at = 0 if self._for_threads else _BATCHES_PER_LOOK

    def _most(self) -> int:
        most = (_MAX_BATCHES - _DEFAULT_PREFETCH) * self._job.workers
        return min(most, _MAX_BYTES // self._largest)

    def _is_still_safe(self) -> bool:
        job = self._job
        if not self._is_checked:
            self._is_checked, kinds = True, (*_SHARED, memoryview, np.ndarray, torch.Tensor)
            if any(_is_shared(each) for _, each in reach.find(kinds, job.dataset, job.collate_fn)):
                self._safe_draws, self.begins_at = 0, math.inf
        if self._safe_draws and getattr(self._batcher, "batch_size", None) != job.batch_size:
            self._safe_draws = 0
            if (early := len(self._ledger.tasks) - self._window) > 0:
                log.warning(
                    "The batch size was changed in mid-epoch. The DataLoader had run ahead, so it "
                    "changes %d batches later than under torch. Set prefetch_factor to rule that "
                    "out.",
                    early,
                )
        return bool(self._safe_draws)

    def _extra(self) -> int:
        most = self._most()
        wanted = most if self._is_quick else min(max(self._for_stragglers, self._for_threads), most)
        return wanted if wanted and self._is_still_safe() else 0

    def _count(self, delivered: int, extra: int) -> int:
        issued, torchs = self._ledger.issued_in_epoch, delivered + self._window
        return max(torchs, min(torchs + extra, self._safe_draws), issued) - issued

    def orders_after(self, task: Task) -> int:
        """How many follow the delivery of this task."""
        ledger = self._ledger
        if len(ledger.tasks) > self._most_in_hand > self._window:
            return 0
        assert task.outcome is not None
        self._largest = max(self._largest, task.outcome.size)
        if (batches := task.number - self._last_look[0]) >= _BATCHES_PER_LOOK:
            now = time.monotonic()
            is_small = self._largest <= _QUICK_BYTES
            self._is_quick = is_small and now - self._last_look[1] < batches * _QUICK_SECONDS
            self._last_look = task.number, now
        calm = task.number - self._last_held_up
        if calm > _CALM_WINDOWS * (self._window + self._for_stragglers):
            self._for_stragglers, self._last_held_up = self._for_stragglers // 2, task.number
        extra = self._extra()
        # Quick batches are ordered many at a time.
        self._most_in_hand = self._window + extra // 2 + 1 if self._is_quick and extra else 0
        count = self._count(task.number - ledger.first_of_epoch + 1, extra)
        if count == 1 and not extra:
            self.begins_at = self._last_look[0] + _BATCHES_PER_LOOK
        return count

    def orders_while_held_up(self, seconds: float) -> int:
        """How many are due once the trainer has waited so long for one batch."""
        ledger, workers = self._ledger, self._pool.workers
        oldest = next(iter(ledger.tasks.values()))
        delivered, worker = oldest.number - ledger.first_of_epoch, workers.get(oldest.worker)
        # A worker that is starting, or is being replaced, is no straggler.
        is_at_it = worker and worker.task == oldest.number
        if not (self._safe_draws and is_at_it) or delivered < self._job.workers:
            return 0
        if seconds < _TIMES_THE_USUAL * statistics.median(w.usual for w in workers.values()):
            return 0
        sizes = (task.outcome.size for task in ledger.tasks.values() if task.outcome)
        self._largest = max(self._largest, *sizes, 1)
        if seconds < self._largest / _FRESH_BYTES_A_SECOND:
            return 0
        self._last_held_up = oldest.number
        if all(lane.owed for lane in ledger.lanes) or not self._is_still_safe():
            return 0
        doubled = 2 * len(ledger.tasks) - self._window
        self._for_stragglers, self.begins_at = min(doubled, self._most()), 0
        return self._count(delivered, self._extra())
