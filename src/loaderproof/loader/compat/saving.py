"""Builds torch's iterators around a sampler of ours, and with seeds that were saved."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils import data
from torch.utils.data import DataLoader, dataloader, graph_settings
from torch.utils.data._utils import pin_memory

from loaderproof.loader.compat import workers
from loaderproof.loader.compat.iterators import AnyIterator, StockInProcessIterator


def index_sampler(loader: DataLoader[Any]) -> Any:
    return loader._index_sampler


class StandIn:
    """A loader with another sampler. Unless it ``draws``, its seeds come from a spare generator."""

    def __init__(self, loader: DataLoader[Any], sampler: Iterable[Any] | None, draws: bool) -> None:
        self._loader = loader
        if sampler is not None:
            self._index_sampler = sampler
        if not draws:
            self.generator = torch.Generator(torch.get_default_device())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


def seeds_of(iterator: AnyIterator) -> tuple[int, int | None]:
    """The workers' seed and a DataPipe's."""
    return int(iterator._base_seed), iterator._shared_seed


def set_seeds(iterator: AnyIterator, base: int, shared: int | None) -> None:
    iterator._base_seed, iterator._shared_seed = base, shared
    if shared is not None:
        workers.seed_datapipe(iterator._dataset, shared)


class BareInProcessIterator(StockInProcessIterator):
    """It does not touch the dataset: the subclass's ``make_batch`` does."""

    make_batch: Callable[[], Any]

    def __init__(self, loader: Any) -> None:
        dataloader._BaseDataLoaderIter.__init__(self, loader)
        if self._timeout:
            raise AssertionError("_SingleProcessDataLoaderIter requires timeout == 0")
        if isinstance(self._dataset, data.IterDataPipe | data.MapDataPipe):
            graph_settings.apply_sharding(self._dataset, self._world_size, self._rank)

    def _next_data(self) -> Any:
        batch = self.make_batch()
        return pin_memory.pin_memory(batch, self._pin_memory_device) if self._pin_memory else batch
