"""Samples that wait and don't compute: all of them a little, or a few of them for long."""

import random
import time

from torch.utils.data import Dataset

from bench.contenders import loader_class
from bench.plan import LIMIT, OURS
from bench.readings import Figures


class Sleeping(Dataset[int]):
    def __init__(self, delays: list[float]) -> None:
        self._delays = delays

    def __len__(self) -> int:
        return len(self._delays)

    def __getitem__(self, index: int) -> int:
        time.sleep(self._delays[index])
        return index


def _epoch(contender: str, delays: list[float], size: int, workers: int, threads: int) -> Figures:
    """A whole one, with its start and its end, so that no work that was done ahead is left out."""
    if contender == LIMIT:  # every thread of every worker waits for a sample all the time
        seconds = sum(delays) / workers / max(threads, 1)
    else:
        options = {"fetch_threads": threads} if contender == OURS and threads else {}
        loader = loader_class(contender)(Sleeping(delays), size, num_workers=workers, **options)
        began = time.perf_counter()
        if [int(index) for batch in loader for index in batch] != list(range(len(delays))):
            raise RuntimeError(f"{contender} gave other samples")
        seconds = time.perf_counter() - began
    return {"batches/s": len(delays) / size / seconds}


def latency(contender: str) -> Figures:
    batches = 400 if contender == OURS else 12  # about four seconds each
    return _epoch(contender, [0.02] * 32 * batches, size=32, workers=2, threads=32)


def stragglers(contender: str) -> Figures:
    """Exactly one sample in a hundred is slow, and they are the same ones for each contender."""
    delays = [0.004] * 8 * 1600
    for index in random.Random(0).sample(range(len(delays)), len(delays) // 100):
        delays[index] = 0.4
    return _epoch(contender, delays, size=8, workers=4, threads=0)
