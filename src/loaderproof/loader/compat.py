"""Every private name of torch's that the loader relies on."""

import dataclasses
import functools
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch._utils import ExceptionWrapper
from torch.utils.data import DataLoader, MapDataPipe, dataloader
from torch.utils.data._utils import collate, pin_memory, worker


@dataclasses.dataclass(frozen=True)
class Job:
    """What a worker needs to know of its loader."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    init_fn: Callable[[int], None] | None
    batched: bool
    workers: int
    base_seed: int


class StockIterator(dataloader._MultiProcessingDataLoaderIter):
    """torch's bookkeeping of samplers and seeds, without its processes.

    It derives from the multiprocessing iterator because frameworks test for that class.
    """

    # torch's own is Python code, in which a Ctrl+C would be swallowed. This does nothing, from C.
    __del__ = staticmethod(int)  # type: ignore[assignment]

    def __init__(self, loader: DataLoader[Any]) -> None:
        dataloader._BaseDataLoaderIter.__init__(self, loader)

    def describe_job(self, loader: DataLoader[Any]) -> Job:
        init_fn = loader.worker_init_fn
        if isinstance(loader.dataset, MapDataPipe):
            init_fn = functools.partial(
                dataloader._sharding_worker_init_fn, init_fn, self._world_size, self._rank
            )
        return Job(
            dataset=loader.dataset,
            collate_fn=loader.collate_fn,
            init_fn=init_fn,
            batched=self._auto_collation,
            workers=loader.num_workers,
            base_seed=int(self._base_seed),
        )

    def restart_sampler(self, loader: DataLoader[Any]) -> Any:
        dataloader._BaseDataLoaderIter._reset(self, loader)
        return self._sampler_iter

    def pinned_if_asked(self, batch: Any) -> Any:
        if self._pin_memory:
            return pin_memory.pin_memory(batch, self._pin_memory_device)
        return batch

    def profiled(self, step: Callable[[], Any]) -> Any:
        if not torch.autograd._profiler_enabled():  # type: ignore[attr-defined]
            return step()
        with torch.autograd.profiler.record_function(self._profile_name):
            return step()


def become_worker(job: Job, worker_id: int) -> None:
    """Seed and label this process exactly as torch does its workers."""
    torch.multiprocessing._set_thread_name("pt_data_worker")
    torch.set_num_threads(1)
    seed = job.base_seed + worker_id
    random.seed(seed)
    torch.manual_seed(seed)
    np.random.seed(worker._generate_state(job.base_seed, worker_id))
    worker._worker_info = worker.WorkerInfo(
        id=worker_id, num_workers=job.workers, seed=seed, dataset=job.dataset
    )


def replace_tensor_collation(stack: Callable[..., torch.Tensor]) -> None:
    """Have ``default_collate`` use ``stack``, unless the user has registered their own."""
    if collate.default_collate_fn_map.get(torch.Tensor) is stock_stack:
        collate.default_collate_fn_map[torch.Tensor] = stack


stock_stack: Callable[..., torch.Tensor] = collate.collate_tensor_fn


def wrap_exception(error: BaseException, where: str) -> object:
    return ExceptionWrapper((type(error), error, error.__traceback__), where)


def unwrap_exception(wrapper: Any) -> BaseException:
    """The exception that torch would raise for a worker's error."""
    try:
        wrapper.reraise()
    except Exception as error:
        # Without its traceback it is in no cycle, so the iterator dies as soon as it is dropped.
        return error.with_traceback(None)
    raise AssertionError("reraise() returned")
