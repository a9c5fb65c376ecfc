"""An SPDL pipeline on threads, as in its introduction, in the order of its input."""

from collections.abc import Callable, Iterator
from typing import Any

import spdl.pipeline
import torch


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
        self.dataset, self.batch_size, self.collate_fn = dataset, batch_size, collate_fn
        self.shuffle, self.threads, self.timeout = shuffle, num_workers, timeout

    def __iter__(self) -> Iterator[Any]:
        count = len(self.dataset)
        pipeline = (
            spdl.pipeline.PipelineBuilder()
            .add_source(torch.randperm(count).tolist() if self.shuffle else range(count))
            .pipe(self.dataset.__getitem__, concurrency=self.threads, output_order="input")
            .aggregate(self.batch_size)
            .pipe(self.collate_fn)
            .add_sink(3)
            # By default it logs a sample that fails, and goes on without it.
            .build(num_threads=self.threads + 1, max_failures=0)
        )
        with pipeline.auto_stop():
            yield from pipeline.get_iterator(timeout=self.timeout)
