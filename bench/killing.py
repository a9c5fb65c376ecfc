"""How long the trainer waits after a worker is killed."""

import itertools
import multiprocessing
import signal
import statistics
import time
from typing import Any

import torch

from bench.readings import Figures
from bench.workloads import WORKLOADS, Table
from loaderproof import DataLoader


class _Fatal(Table):
    """Kills its worker once, at the very end of a batch, where most is lost."""

    def __init__(self, table: Table, batch: range) -> None:
        self._table, self._batch = table, batch
        self.times = multiprocessing.RawArray("d", 2)  # the batch's start, and the kill

    def __getitem__(self, index: int) -> Any:
        if index == self._batch[0] and not self.times[0]:
            self.times[0] = time.monotonic()
        sample = self._table[index]
        if index == self._batch[-1] and not self.times[1]:
            self.times[1] = time.monotonic()
            signal.raise_signal(signal.SIGKILL)
        return sample


def _start_of_one_worker() -> float:
    began = time.monotonic()
    batches = iter(torch.utils.data.DataLoader(range(1), None, num_workers=1))  # type: ignore[arg-type, var-annotated]
    next(batches)
    return time.monotonic() - began


def measure(workload: str, batch: int) -> Figures:
    size = WORKLOADS[workload].batch_size
    dataset = _Fatal(WORKLOADS[workload].dataset(), range(batch * size, (batch + 1) * size))
    with DataLoader(dataset, size, num_workers=2) as loader:
        batches = iter(loader)
        next(itertools.islice(batches, batch, None))
        arrival = time.monotonic()
    if loader.stats.respawns != 1:
        raise RuntimeError(f"{loader.stats.respawns} workers were replaced, not one")
    began, killed = dataset.times
    start = statistics.median(_start_of_one_worker() for _ in range(5))
    return {
        "stall ms": (arrival - killed) * 1e3,
        "lost work ms": (killed - began) * 1e3,
        "worker start ms": start * 1e3,
        "starts beyond the lost work": (arrival - killed - (killed - began)) / start,
    }
