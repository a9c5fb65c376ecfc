"""An SPDL pipeline on threads, as in its introduction, in the order of its input."""

from collections.abc import Callable, Iterator
from typing import Any

import spdl.pipeline
import torch

from loaderproof.adapters.fetching import Fetch, FetchBatch


class SpdlLoader:
    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        num_workers: int = 1,
        collate_fn: Callable[[Any], Any] = torch.utils.data.default_collate,
        worker_init_fn: object = None,
        timeout: float | None = None,
    ) -> None:
        sampler = torch.utils.data.RandomSampler(dataset) if shuffle else range(len(dataset))
        self.indices = torch.utils.data.BatchSampler(sampler, batch_size, drop_last=False)
        self.fetch = FetchBatch(Fetch(dataset), collate_fn)
        self.threads, self.timeout = num_workers, timeout

    def __iter__(self) -> Iterator[Any]:
        pipeline = (
            spdl.pipeline.PipelineBuilder()
            .add_source(list(self.indices))
            .pipe(self.fetch, concurrency=self.threads, output_order="input")
            .add_sink(3)
            # By default it logs a batch that fails, and goes on without it.
            .build(num_threads=self.threads, max_failures=0)
        )
        with pipeline.auto_stop():
            yield from pipeline.get_iterator(timeout=self.timeout)
