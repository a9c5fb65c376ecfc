"""Each loader, set up as its own documentation advises, with batches delivered in order."""

import dataclasses
import functools
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch.utils.data
from torch.utils.data import BatchSampler, SequentialSampler

from bench.workloads import Workload

Contender = Callable[[Workload, int], Iterable[Any]]

_SPDL_BUFFER = 3  # its default


def loader_class(name: str) -> Any:
    """Of those that take torch's arguments. Each is imported only by its own readings."""
    if name == "loaderproof":
        from loaderproof import DataLoader

        return DataLoader
    if name == "torchdata":
        from torchdata.stateful_dataloader import StatefulDataLoader

        return StatefulDataLoader
    return torch.utils.data.DataLoader


def _like_torch(name: str, workload: Workload, workers: int) -> Any:
    return loader_class(name)(
        workload.dataset(), workload.batch_size, num_workers=workers, collate_fn=workload.collate
    )


@dataclasses.dataclass
class _Fetch:
    """Whole batches go through the pipelines, which costs them less than single samples."""

    dataset: Any
    collate: Callable[[Any], Any]

    def __call__(self, indices: list[int]) -> Any:
        return self.collate([self.dataset[index] for index in indices])


def _stages(workload: Workload) -> tuple[BatchSampler, _Fetch]:
    dataset = workload.dataset()
    indices = BatchSampler(SequentialSampler(dataset), workload.batch_size, drop_last=False)
    return indices, _Fetch(dataset, workload.collate)


def _torchdata_nodes(workload: Workload, workers: int) -> Any:
    from torchdata import nodes

    indices, fetch = _stages(workload)
    source = nodes.SamplerWrapper(indices)
    return nodes.Loader(nodes.ParallelMapper(source, fetch, num_workers=workers, method="thread"))


def _spdl_builder(indices: BatchSampler, fetch: _Fetch, workers: int) -> Any:
    from spdl.pipeline import PipelineBuilder

    source = PipelineBuilder().add_source(indices)
    return source.pipe(fetch, concurrency=workers, output_order="input").add_sink(_SPDL_BUFFER)


def _spdl_threads(workload: Workload, workers: int) -> Iterator[Any]:
    builder = _spdl_builder(*_stages(workload), workers)
    pipeline = builder.build(num_threads=workers, use_thread_output_queue=True)
    with pipeline.auto_stop():
        yield from pipeline


def _spdl_arena(workload: Workload, workers: int) -> Any:
    from spdl.pipeline import SharedMemorySegmentPool, run_pipeline_in_subprocess

    indices, fetch = _stages(workload)
    largest = len(pickle.dumps(workload.make(np.asarray)[0])) * workload.batch_size
    return run_pipeline_in_subprocess(
        _spdl_builder(indices, fetch, workers).get_config(),
        num_threads=workers,
        use_thread_output_queue=True,
        # The queue, the batch being written, and the two that a for loop holds at its turn.
        arena=SharedMemorySegmentPool(largest + 4096, _SPDL_BUFFER + 3),
    )


def _grain(workload: Workload, workers: int) -> Iterator[Any]:
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    in_memory = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    samples = grain.MapDataset.source(workload.make(np.asarray)).to_iter_dataset(in_memory)
    processes = grain.MultiprocessingOptions(num_workers=workers)
    batches = iter(samples.batch(workload.batch_size).mp_prefetch(processes))
    try:
        yield from batches
    finally:
        batches.close()


CONTENDERS: dict[str, Contender] = {
    "torch": functools.partial(_like_torch, "torch"),
    "loaderproof": functools.partial(_like_torch, "loaderproof"),
    "num_workers=0": lambda workload, _: _like_torch("torch", workload, 0),
    "torchdata": functools.partial(_like_torch, "torchdata"),
    "torchdata threads": _torchdata_nodes,
    "SPDL threads": _spdl_threads,
    "SPDL arena": _spdl_arena,
    "Grain": _grain,
}
