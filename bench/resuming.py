"""Times StatefulDataLoader beside the plain loader: ``python -m bench.resuming``."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import data

from loaderproof import DataLoader, StatefulDataLoader

MANY, ROUNDS = 10_000_000, 31
SAMPLE = torch.zeros(64)


class Table(data.Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return MANY

    def __getitem__(self, index: int) -> torch.Tensor:
        return SAMPLE


class Stream(data.IterableDataset[torch.Tensor]):
    def __iter__(self) -> Iterator[torch.Tensor]:
        return itertools.repeat(SAMPLE)


def seconds(action: Callable[..., object], *arguments: Any) -> float:
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


def skip(batches: Iterator[Any], count: int) -> None:
    next(itertools.islice(batches, count, count), None)


def throughput(dataset: Any, workers: int) -> float:
    """The two take short turns, so that a change in the machine's load hits both."""
    kinds = (DataLoader, StatefulDataLoader)
    plain, stateful = (iter(kind(dataset, 32, num_workers=workers)) for kind in kinds)
    ratios = [seconds(skip, plain, 300) / seconds(skip, stateful, 300) for _ in range(5 * ROUNDS)]
    return statistics.median(ratios)


def first_batch(order: str) -> tuple[float, float]:
    """The seconds to a first batch from the start, and from 99% of the way through."""

    def make() -> StatefulDataLoader[torch.Tensor]:
        table, generator = Table(), torch.Generator()
        sampler: Any = data.DistributedSampler(table, 1, 0) if order == "distributed" else None
        shuffle = order == "shuffled"
        return StatefulDataLoader(table, 1000, shuffle, sampler, num_workers=2, generator=generator)

    def start(state: dict[str, Any]) -> float:
        with make() as loader:
            began = time.perf_counter()
            loader.load_state_dict(state)
            next(batches := iter(loader))
            took = time.perf_counter() - began
            del batches
        return took

    skip(iter(first := make()), MANY // 1000 * 99 // 100)
    pairs = [(start({}), start(first.state_dict())) for _ in range(7)]
    fresh, late = map(statistics.median, zip(*pairs, strict=True))
    return fresh, late


def main() -> None:
    for dataset, workers in itertools.product([Table(), Stream()], [0, 1]):
        share = throughput(dataset, workers)
        print(f"{type(dataset).__name__}, {workers} workers: {share:.1%} of the plain throughput")
    for order in ("in turn", "shuffled", "distributed"):
        fresh, late = first_batch(order)
        print(f"{order}: first batch in {fresh:.3f} s, resumed late in {late:.3f} s")
    loader = StatefulDataLoader(Table(), 32, shuffle=True, num_workers=2)
    skip(batches := iter(loader), 10)
    cost = statistics.median(seconds(loader.state_dict) for _ in range(ROUNDS))
    print(f"state_dict: {cost * 1000:.2f} ms, {len(str(loader.state_dict())) / 1000:.0f} kB")
    del batches


if __name__ == "__main__":
    main()
