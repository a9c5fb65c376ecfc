"""MosaicML Streaming over local MDS shards: a subclass of its dataset, and its loader."""

from typing import Any

import streaming

from loaderproof.adapters.shards import written


def write_mds(folder: str, hands: list[list[int]]) -> None:
    with streaming.MDSWriter(out=folder, columns={"index": "int"}) as shards:
        for index in hands[0]:
            shards.write({"index": index})


class MdsSamples(streaming.StreamingDataset):  # type: ignore[misc]
    def __init__(self, dataset: Any, **options: Any) -> None:
        super().__init__(**options)
        self.dataset = dataset

    def __getitem__(self, position: int) -> Any:
        return self.dataset[int(super().__getitem__(position)["index"])]


def streaming_loader(
    dataset: Any, batch_size: int = 1, shuffle: bool = False, **options: Any
) -> Any:
    folder = written([list(range(len(dataset)))], write_mds)  # it deals batches as torch does
    samples = MdsSamples(dataset, local=folder, batch_size=batch_size, shuffle=shuffle)
    return streaming.StreamingDataLoader(samples, batch_size=batch_size, **options)
