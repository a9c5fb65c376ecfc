"""Grain's Dataset API, with ``mp_prefetch`` as in its guide to performance."""

from collections.abc import Callable, Iterator
from typing import Any

import absl.flags
import grain
import numpy
import torch


def converted(batch: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """Grain carries NumPy arrays, in shared memory of its own, and the trainer wants tensors."""
    if isinstance(batch, dict):
        return {key: converted(part, kind, convert) for key, part in batch.items()}
    if isinstance(batch, list):
        return [converted(part, kind, convert) for part in batch]
    return convert(batch) if isinstance(batch, kind) else batch


class GrainLoader:
    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] = torch.utils.data.default_collate,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: str = "spawn",
        prefetch_factor: int = 2,
    ) -> None:
        absl.flags.FLAGS.mark_as_parsed()  # which absl.app.run would do
        self.samples, self.shuffle = grain.MapDataset.source(dataset), shuffle
        self.batch_size, self.collate_fn = batch_size, collate_fn
        self.workers = grain.MultiprocessingOptions(
            num_workers=num_workers, per_worker_buffer_size=prefetch_factor
        )
        self.init = (lambda index, count: worker_init_fn(index)) if worker_init_fn else None
        self.epoch, self.saved = -1, None

    def __iter__(self) -> Iterator[Any]:
        self.epoch += self.saved is None
        samples = self.samples.shuffle(seed=self.epoch) if self.shuffle else self.samples
        no_threads = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
        tensors = samples.batch(self.batch_size, batch_fn=self.collate_fn)
        arrays = tensors.map(lambda batch: converted(batch, torch.Tensor, torch.Tensor.numpy))
        stream = arrays.to_iter_dataset(no_threads)
        batches = iter(stream.mp_prefetch(self.workers, worker_init_fn=self.init))
        try:
            if self.saved is not None:
                batches.set_state(self.saved)
            self.saved, self.place = None, batches.get_state
            for batch in batches:
                yield converted(batch, numpy.ndarray, torch.from_numpy)
        finally:
            self.place = None
            batches.close()

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self.epoch, "iterator": self.place and self.place()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch, self.saved = state["epoch"], state["iterator"]
