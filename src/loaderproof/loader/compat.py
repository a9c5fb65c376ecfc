"""Every private name of torch's that the loader relies on."""

import functools
import operator
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    IterDataPipe,
    MapDataPipe,
    RandomSampler,
    SequentialSampler,
    dataloader,
    graph_settings,
)
from torch.utils.data._utils import collate, pin_memory, signal_handling, worker

from loaderproof.loader.job import Job
from loaderproof.options import Options

AnyIterator = dataloader._BaseDataLoaderIter
ITERATOR_FACTORY = "_get_iterator"
set_worker_signal_handlers = signal_handling._set_worker_signal_handlers  # type: ignore[attr-defined]
_is_profiling = torch.autograd._profiler_enabled  # type: ignore[attr-defined]


def _samples_everything(loader: DataLoader[Any]) -> bool:
    sampler: Any = loader._index_sampler
    if type(sampler) is BatchSampler:
        sampler = sampler.sampler
    source = getattr(sampler, "data_source", getattr(sampler, "dataset", None))
    is_plain = type(sampler) in (SequentialSampler, RandomSampler, DistributedSampler)
    return is_plain and source is loader.dataset


def describe_job(
    iterator: AnyIterator, loader: DataLoader[Any], options: Options, *, drop_in: bool
) -> Job:
    dataset, init_fn = iterator._dataset, loader.worker_init_fn
    if isinstance(dataset, IterDataPipe | MapDataPipe):
        init_fn = functools.partial(
            dataloader._sharding_worker_init_fn, init_fn, iterator._world_size, iterator._rank
        )
    return Job(
        dataset=dataset,
        collate_fn=loader.collate_fn,
        init_fn=init_fn,
        iterable=isinstance(dataset, IterableDataset),
        batched=iterator._auto_collation,
        batch_size=getattr(loader.batch_sampler, "batch_size", None),
        drop_last=loader.drop_last,
        samples_everything=_samples_everything(loader),
        workers=loader.num_workers,
        base_seed=int(iterator._base_seed),
        shared_seed=iterator._shared_seed,
        options=options,
        drop_in=drop_in,
    )


class StockInProcessIterator(dataloader._SingleProcessDataLoaderIter):
    def use_fetch(self, fetch: Callable[[Any], Any]) -> None:
        self._dataset_fetcher.fetch = fetch


class StockIterator(dataloader._MultiProcessingDataLoaderIter):
    """torch's bookkeeping of samplers and seeds, without its processes.

    It derives from the multiprocessing iterator because frameworks test for that class.
    """

    # torch's own is Python code, in which a Ctrl+C would be swallowed. This does nothing, from C.
    __del__ = staticmethod(int)  # type: ignore[assignment]

    def __init__(self, loader: DataLoader[Any]) -> None:
        dataloader._BaseDataLoaderIter.__init__(self, loader)
        self._prefetch_factor, self._in_order = loader.prefetch_factor, loader.in_order
        self._worker_init_fn = loader.worker_init_fn

    def restart_sampler(self, loader: DataLoader[Any]) -> tuple[Iterator[Any], int | None]:
        dataloader._BaseDataLoaderIter._reset(self, loader)
        return self._sampler_iter, self._shared_seed

    def warn_if_next_is_beyond_len(self) -> None:
        length = self._IterableDataset_len_called
        if length is not None and self._num_yielded >= length:
            stand_in: Any = types.SimpleNamespace(**vars(self), _next_data=tuple)
            dataloader._BaseDataLoaderIter.__next__(stand_in)  # for torch's own warning

    def pin_function(self) -> Callable[[Any], Any] | None:
        if not self._pin_memory:
            return None
        return functools.partial(pin_memory.pin_memory, device=self._pin_memory_device)

    def profiled(self, step: Callable[[], Any]) -> Any:
        if not _is_profiling():
            return step()
        with torch.autograd.profiler.record_function(self._profile_name):
            return step()


def patched_part(*, has_workers: bool) -> str | None:
    """A part of torch's engine that the program has replaced, and that ours would leave out."""
    fetchers = {
        "_DatasetKind": ["create_fetcher"],
        "_utils.fetch._MapDatasetFetcher": ["__init__", "fetch"],
        "_utils.fetch._IterableDatasetFetcher": ["__init__", "fetch"],
    }
    steps = "__init__ __next__ _reset _next_data _get_data _process_data _try_put_index"
    engine = {"_utils.worker": ["_worker_loop"], "_MultiProcessingDataLoaderIter": steps.split()}
    for owner, names in (fetchers | engine if has_workers else fetchers).items():
        for name in names:
            function = operator.attrgetter(f"{owner}.{name}")(dataloader)
            if not getattr(function, "__globals__", {}).get("__name__", "").startswith("torch."):
                return f"{owner}.{name}"
    return None


def seed_datapipe(dataset: Any, seed: int) -> None:
    graph_settings.apply_random_seed(dataset, torch.Generator().manual_seed(seed))


def _seed_torch(seed: int) -> None:
    """For each kind of device torch formats the stack, which is a fifth of a worker's start."""
    settings = vars(sys)
    limit, settings["tracebacklimit"] = settings.get("tracebacklimit"), 0
    try:
        torch.manual_seed(seed)
    finally:
        del settings["tracebacklimit"]
        if limit is not None:
            settings["tracebacklimit"] = limit


def become_worker(job: Job, worker_id: int) -> None:
    """Seed and label this process exactly as torch does its workers."""
    torch.multiprocessing._set_thread_name("pt_data_worker")
    torch.set_num_threads(1)
    seed = job.base_seed + worker_id
    random.seed(seed)
    _seed_torch(seed)
    np.random.seed(worker._generate_state(job.base_seed, worker_id))
    if job.shared_seed is not None:
        seed_datapipe(job.dataset, job.shared_seed)
    worker._worker_info = worker.WorkerInfo(
        id=worker_id, num_workers=job.workers, seed=seed, dataset=job.dataset
    )


def replace_tensor_collation(stack: Callable[..., torch.Tensor]) -> dict[Any, Any]:
    """Have ``default_collate`` use ``stack``, unless the user has registered their own.

    Gives its live table of rules.
    """
    if collate.default_collate_fn_map.get(torch.Tensor) is stock_stack:
        collate.default_collate_fn_map[torch.Tensor] = stack
    return collate.default_collate_fn_map


def stock_collation_rules() -> dict[Any, Any]:
    return {
        torch.Tensor: stock_stack,
        np.ndarray: collate.collate_numpy_array_fn,
        (np.bool_, np.number, np.object_): collate.collate_numpy_scalar_fn,
        float: collate.collate_float_fn,
        int: collate.collate_int_fn,
        str: collate.collate_str_fn,
        bytes: collate.collate_str_fn,
    }


stock_stack: Callable[..., torch.Tensor] = collate.collate_tensor_fn


def verify() -> None:
    """Use each private name once, so that one that has changed raises here and not in an epoch."""
    loader: Any = DataLoader([0], generator=torch.Generator())  # type: ignore[arg-type]
    getattr(loader, ITERATOR_FACTORY)()._dataset_fetcher.fetch([0])
    iterator = StockIterator(loader)
    describe_job(iterator, loader, Options(), drop_in=False)
    patched_part(has_workers=True)
    iterator.restart_sampler(loader)
    iterator.warn_if_next_is_beyond_len()
    iterator.profiled(iterator.pin_function)
    pin_memory.pin_memory(0, device=iterator._pin_memory_device)
    worker._generate_state(0, 0)
    worker.WorkerInfo(id=0, num_workers=1, seed=0, dataset=loader.dataset)
    _ = (loader._iterator, iterator._profile_name, iterator._persistent_workers)
    _ = (worker._worker_info, collate.default_collate_fn_map, dataloader._sharding_worker_init_fn)
    _ = (torch.multiprocessing._set_thread_name, stock_collation_rules())
