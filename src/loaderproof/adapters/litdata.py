"""LitData's StreamingDataset over local chunks, read by its StreamingDataLoader."""

import itertools
from typing import Any

import litdata

from loaderproof.adapters.fetching import Fetch
from loaderproof.adapters.shards import dealt, written


def write_chunks(folder: str, hands: list[list[int]]) -> None:
    # What ``litdata.optimize`` does, less the processes that it would start.
    cache = litdata.streaming.Cache(folder, chunk_size=len(hands[0]))
    for position, index in enumerate(itertools.chain(*hands)):
        cache[position] = index
    cache.done()
    cache.merge()


def litdata_loader(dataset: Any, batch_size: int = 1, num_workers: int = 0, **options: Any) -> Any:
    folder = written(dealt(len(dataset), batch_size, num_workers), write_chunks)
    samples = litdata.StreamingDataset(folder, transform=Fetch(dataset))
    return litdata.StreamingDataLoader(
        samples, batch_size=batch_size, num_workers=num_workers, **options
    )
