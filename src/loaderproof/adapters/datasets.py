"""A Hugging Face IterableDataset, read by the StatefulDataLoader that its guide resumes with."""

import functools
import itertools
from typing import Any

import datasets
import torchdata.stateful_dataloader

from loaderproof.adapters.shards import dealt


def row_of(dataset: Any, position: int) -> dict[str, Any]:
    sample = dataset[position]
    return sample if isinstance(sample, dict) else {"sample": sample}


def datasets_loader(
    dataset: Any, batch_size: int = 1, shuffle: bool = False, num_workers: int = 0, **options: Any
) -> Any:
    hands = dealt(len(dataset), batch_size, num_workers)
    table = datasets.Dataset.from_dict({"position": list(itertools.chain(*hands))})
    # Not the stream's own shuffle, whose buffer is documented to be lost in a resume.
    table = table.shuffle(seed=0) if shuffle else table
    samples = table.to_iterable_dataset(num_shards=len(hands)).map(
        functools.partial(row_of, dataset), input_columns="position", remove_columns="position"
    )
    return torchdata.stateful_dataloader.StatefulDataLoader(
        samples, batch_size=batch_size, num_workers=num_workers, **options
    )
