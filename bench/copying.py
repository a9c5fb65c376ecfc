"""What workers copy of a dataset that holds ten million strings, and the remedy."""

import itertools
from typing import Any

import numpy as np
import torch

from bench.contenders import loader_class
from bench.readings import Figures
from loaderproof import Monitor

_STRINGS, _BATCH, _BATCHES = 10**7, 4096, 400


class Paths(torch.utils.data.Dataset[int]):
    def __init__(self, paths: Any) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> int:
        return len(self._paths[index])


def measure(contender: str, holder: str) -> Figures:
    paths = map("train/{:08}.jpg".format, range(_STRINGS))
    dataset = Paths(list(paths) if holder == "list" else np.fromiter(paths, "S18", _STRINGS))
    sampler = torch.utils.data.RandomSampler(dataset, replacement=True)
    batches = iter(loader_class(contender)(dataset, _BATCH, sampler=sampler, num_workers=2))
    next(batches), next(batches)
    monitor = Monitor()
    before = monitor.sample()
    for _ in itertools.islice(batches, _BATCHES):
        pass
    after = monitor.sample()
    return {
        "first MB": before["memory_bytes"] / 1e6,
        "last MB": after["memory_bytes"] / 1e6,
        "copied_bytes, in MB": after["copied_bytes"] / 1e6,
    }
