"""Times ``retry_on``, with no fault, beside the default: ``python -m bench.retrying [NAME]...``."""

import itertools
import statistics
import sys
from collections.abc import Iterator
from typing import Any

import torch

from bench.resuming import seconds, skip
from bench.workloads import WORKLOADS, Workload
from loaderproof import DataLoader

USUAL = ("tiny", "tokens", "random", "iterable-tiny")
TURN_SECONDS, PAIRS, STARTS = 0.015, 16, 21


def ratios(workload: Workload, workers: int) -> list[float]:
    """The two take short turns, each going first in half of them."""
    dataset = workload.dataset()
    options: dict[str, Any] = {"collate_fn": workload.collate, "num_workers": workers}
    loaders = [
        DataLoader(dataset, workload.batch_size, retry_on=errors, **options)
        for errors in ((), (OSError,))
    ]
    plain, retrying = map(iter, loaders)
    skip(plain, 4)
    skip(retrying, 4)
    ahead = 2 * workers  # made while the other had its turn

    def turn(batches: Iterator[Any], count: int) -> float:
        skip(batches, ahead)
        return seconds(skip, batches, count)

    count = max(round(TURN_SECONDS * 4 / turn(plain, 4)), 2)
    found = []
    for number in range(PAIRS):
        order = (plain, retrying) if number % 2 else (retrying, plain)
        took = {batches: turn(batches, count) for batches in order}
        found.append(took[plain] / took[retrying])
    return found


def main(names: list[str]) -> None:
    if unknown := set(names) - set(WORKLOADS):
        sys.exit(f"There is no workload {unknown.pop()!r}. There are {', '.join(WORKLOADS)}.")
    torch.set_num_threads(1)
    for name, workers in itertools.product(names or USUAL, (2, 0)):
        # Where the workers' memory and cores fall differs from start to start.
        medians = [statistics.median(ratios(WORKLOADS[name], workers)) for _ in range(STARTS)]
        low, middle, high = statistics.quantiles(medians)
        print(f"{name}, {workers} workers: {middle:.2f} (quartiles {low:.2f}, {high:.2f})")


if __name__ == "__main__":
    main(sys.argv[1:])
