"""torch's iterators, as bases for ours that offer their private parts under plain names."""

import functools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import data
from torch.utils.data import DataLoader, dataloader
from torch.utils.data._utils import pin_memory

from loaderproof.loader.job import Job
from loaderproof.options import Options

AnyIterator = dataloader._BaseDataLoaderIter
_is_profiling = torch.autograd._profiler_enabled  # type: ignore[attr-defined]


def _samples_everything(loader: DataLoader[Any]) -> bool:
    sampler: Any = loader._index_sampler
    if type(sampler) is data.BatchSampler:
        sampler = sampler.sampler
    source = getattr(sampler, "data_source", getattr(sampler, "dataset", None))
    is_plain = type(sampler) in (
        data.SequentialSampler,
        data.RandomSampler,
        data.DistributedSampler,
    )
    return is_plain and source is loader.dataset


def describe_job(
    iterator: AnyIterator, loader: DataLoader[Any], options: Options, *, drop_in: bool
) -> Job:
    dataset, init_fn = iterator._dataset, loader.worker_init_fn
    if isinstance(dataset, data.IterDataPipe | data.MapDataPipe):
        init_fn = functools.partial(
            dataloader._sharding_worker_init_fn, init_fn, iterator._world_size, iterator._rank
        )
    return Job(
        dataset=dataset,
        collate_fn=loader.collate_fn,
        init_fn=init_fn,
        batched=iterator._auto_collation,
        batch_size=getattr(loader.batch_sampler, "batch_size", None),
        drop_last=loader.drop_last,
        samples_everything=_samples_everything(loader),
        workers=loader.num_workers,
        base_seed=int(iterator._base_seed),
        shared_seed=iterator._shared_seed,
        options=options.resolved(),
        drop_in=drop_in,
    )


class StockInProcessIterator(dataloader._SingleProcessDataLoaderIter):
    def use_fetch(self, fetch: Callable[[Any], Any]) -> None:
        self._dataset_fetcher.fetch = fetch


class _FromView:
    """Calls a method of the iterator's view. It is no property, since scripts assign to these."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, iterator: Any, kind: type | None = None) -> Any:
        return self if iterator is None else getattr(iterator.engine_view, self._name)()


class StockIterator(dataloader._MultiProcessingDataLoaderIter):
    """torch's bookkeeping of samplers and seeds, without its processes.

    It derives from the multiprocessing iterator because frameworks test for that class. The
    subclass supplies ``begin_epoch``, ``end_workers`` and ``engine_view``.
    """

    begin_epoch: Callable[[DataLoader[Any]], None]
    end_workers: Callable[[], None]

    # torch's own is Python code, in which a Ctrl+C would be swallowed. This does nothing, from C.
    __del__ = staticmethod(int)  # type: ignore[assignment]

    _workers: Any = _FromView("processes")
    _data_queue: Any = _FromView("result_queue")
    _worker_result_queue: Any = _FromView("result_queue")
    _index_queues: Any = _FromView("order_queues")
    _workers_done_event: Any = _FromView("closing_event")
    _shutdown: Any = _FromView("is_closed")
    _worker_pids_set: Any = _FromView("is_open")
    _workers_status: Any = _FromView("is_active_by_worker")
    _workers_num_tasks: Any = _FromView("undelivered_by_worker")
    _tasks_outstanding: Any = _FromView("undelivered")
    _send_idx: Any = _FromView("issued")
    _rcvd_idx: Any = _FromView("delivered")
    _task_info: Any = _FromView("worker_by_task")

    def __init__(self, loader: DataLoader[Any]) -> None:
        dataloader._BaseDataLoaderIter.__init__(self, loader)
        self._prefetch_factor, self._in_order = loader.prefetch_factor, loader.in_order
        self._worker_init_fn, self.is_persistent = loader.worker_init_fn, self._persistent_workers

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        self.begin_epoch(loader)

    def _shutdown_workers(self) -> None:
        self.end_workers()

    def _next_data(self) -> Any:
        return next(self)

    def _try_put_index(self) -> None:
        """The engine keeps its workers supplied."""

    def restart_sampler(self, loader: DataLoader[Any]) -> tuple[Iterator[Any], int | None]:
        dataloader._BaseDataLoaderIter._reset(self, loader)
        return self._sampler_iter, self._shared_seed

    def count_batch(self) -> None:
        """With torch's warning if a stream yields more than its ``len()`` said."""
        length = self._IterableDataset_len_called
        if length is not None and self._num_yielded >= length:
            stand_in: Any = types.SimpleNamespace(**vars(self), _next_data=tuple)
            dataloader._BaseDataLoaderIter.__next__(stand_in)
        self._num_yielded += 1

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


def verify() -> None:
    """Use each private name once, so that one that has changed raises here and not in an epoch."""
    loader: Any = DataLoader([0], generator=torch.Generator())  # type: ignore[arg-type]
    loader._get_iterator()._dataset_fetcher.fetch([0])
    iterator = StockIterator(loader)
    describe_job(iterator, loader, Options(), drop_in=False)
    patched_part(has_workers=True)
    iterator.restart_sampler(loader)
    iterator.count_batch()
    iterator.profiled(iterator.pin_function)
    pin_memory.pin_memory(0, device=iterator._pin_memory_device)
    _ = (loader._iterator, iterator._profile_name, dataloader._sharding_worker_init_fn)
