"""WebDataset over local tar files, batched in the workers and read by a WebLoader."""

import glob
from collections.abc import Callable
from typing import Any

import torch
import webdataset

from loaderproof.adapters.shards import dealt, written


def write_tars(folder: str, hands: list[list[int]]) -> None:
    for number, hand in enumerate(hands):
        with webdataset.TarWriter(f"{folder}/{number:04}.tar") as tar:
            for index in hand:
                tar.write({"__key__": str(index), "cls": index})


def webdataset_loader(
    dataset: Any,
    batch_size: int = 1,
    shuffle: bool = False,
    num_workers: int = 0,
    collate_fn: Callable[[Any], Any] = torch.utils.data.default_collate,
    **options: Any,
) -> Any:
    folder = written(dealt(len(dataset), batch_size, num_workers), write_tars)
    # A worker may be left without a shard, which is all that ``empty_check`` is about.
    tars = sorted(glob.glob(f"{glob.escape(folder)}/*.tar"))
    records = webdataset.WebDataset(tars, shardshuffle=False, empty_check=False)
    records = records.shuffle(2 * batch_size) if shuffle else records
    samples = records.decode().to_tuple("cls").map_tuple(dataset.__getitem__).map(only_field)
    batches = samples.batched(batch_size, collation_fn=collate_fn)
    return webdataset.WebLoader(batches, batch_size=None, num_workers=num_workers, **options)


def only_field(record: tuple[Any]) -> Any:
    return record[0]
