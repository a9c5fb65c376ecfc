"""What starting and ending an epoch cost."""

import statistics
import time
from typing import Any

import torch

from bench.contenders import loader_class
from bench.readings import Figures
from bench.workloads import WORKLOADS, read_every_page

_BATCHES = 10
_LATER_EPOCHS = 7


def _epoch(loader: Any) -> tuple[float, float]:
    began, arrivals = time.perf_counter(), []
    for batch in loader:
        read_every_page(batch)
        arrivals.append(time.perf_counter())
    return (arrivals[0] - began) * 1e3, (time.perf_counter() - began) * 1e3


def measure(contender: str, ballast_gb: float) -> Figures:
    torch.set_num_threads(1)  # an OpenMP pool would spin beside the first fork
    ballast = torch.ones(int(ballast_gb * 1e9), dtype=torch.uint8)
    workload = WORKLOADS["tiny"]
    dataset = workload.dataset()
    dataset.length = _BATCHES * workload.batch_size
    loader = loader_class(contender)(dataset, workload.batch_size, num_workers=2)
    first, *later = (_epoch(loader) for _ in range(1 + _LATER_EPOCHS))
    del ballast
    return {
        "first batch ms": first[0],
        "epoch ms": first[1],
        "later first batch ms": statistics.median(epoch[0] for epoch in later),
        "later epoch ms": statistics.median(epoch[1] for epoch in later),
    }
