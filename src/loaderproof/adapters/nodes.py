"""torchdata.nodes, as in its guide to migrating from torch's DataLoader: a map in processes."""

from collections.abc import Callable
from typing import Any

import torch
import torchdata.nodes

from loaderproof.adapters.fetching import Fetch, FetchBatch


def nodes_loader(
    dataset: Any,
    batch_size: int = 1,
    shuffle: bool = False,
    num_workers: int = 0,
    collate_fn: Callable[[Any], Any] = torch.utils.data.default_collate,
    worker_init_fn: Callable[[int], object] | None = None,
    multiprocessing_context: str | None = None,
) -> Any:
    # Its order depends only on the epoch, which is the part of a sampler that nodes saves.
    sampler: Any = torch.utils.data.DistributedSampler(dataset, 1, 0, shuffle=shuffle)
    indices = torchdata.nodes.Batcher(torchdata.nodes.SamplerWrapper(sampler), batch_size, False)
    batches = torchdata.nodes.ParallelMapper(
        indices,
        FetchBatch(Fetch(dataset, worker_init_fn), collate_fn),
        num_workers=num_workers,
        method="process",
        multiprocessing_context=multiprocessing_context,
    )
    ahead = torchdata.nodes.Prefetcher(batches, 2 * num_workers)
    # By default, a state from an epoch's end resumes into the next epoch, and the loop can't tell.
    return torchdata.nodes.Loader(ahead, restart_on_stop_iteration=False)
