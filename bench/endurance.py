"""Whether what a loader holds grows, when its batches vary a hundredfold in size."""

import itertools
import random
from collections.abc import Iterator
from typing import Any

import torch

from bench import usage
from bench.contenders import loader_class
from bench.readings import Figures
from bench.workloads import Rows, read_every_page

_SAMPLE = (4096,)  # 16 KB, so that batches take from 64 KB to 6.5 MB
_LOOKS = 10
_KEPT = 200


def _varied_batches(contender: str) -> Iterator[Any]:
    sizes = random.Random(0)
    sampler = (range(int(4 * 100 ** sizes.random())) for _ in itertools.count())
    dataset = Rows((400, *_SAMPLE), torch.from_numpy)
    return iter(loader_class(contender)(dataset, batch_sampler=sampler, num_workers=2))


def _peaks(batches: Iterator[Any], count: int, label: str) -> Figures:
    looks = []
    for _ in range(_LOOKS):
        for batch in itertools.islice(batches, count // _LOOKS):
            read_every_page(batch)
        looks.append((usage.pss_mb(), usage.descriptors(), usage.maps()))
    peaks = map(max, zip(*looks, strict=True))
    return {f"{name}, {label}": next(peaks) for name in ("PSS MB", "descriptors", "maps")}


def measure(contender: str, batches: int) -> Figures:
    stream = _varied_batches(contender)
    figures = _peaks(stream, batches, "short run") | _peaks(stream, 9 * batches, "long run")
    before, kept = usage.pss_mb(), []
    # Those in between leave used memory of other sizes, in which a kept batch may land.
    for batch in itertools.islice(stream, 0, 5 * _KEPT, 5):
        read_every_page(batch)
        kept.append(batch)
    size_mb = sum(rows.nbytes for rows, _ in kept) / 1e6
    return figures | {"PSS per MB kept": (usage.pss_mb() - before) / size_mb}
