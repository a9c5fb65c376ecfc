"""A loader's samplers as a track's course, and an epoch's rest dealt to another number of ranks."""

import copy
import functools
import itertools
from collections.abc import Iterator
from typing import Any

from torch.utils import data
from torch.utils.data import DataLoader

from loaderproof.loader.saving import envelope
from loaderproof.loader.saving.retracing import ResumableTrack
from loaderproof.loader.saving.surroundings import Surroundings, samplers_of
from loaderproof.loader.saving.track import Course


def _split(samplers: list[Any]) -> tuple[Any, int | None, bool]:
    """The sampler to draw from, and how its indices are gathered."""
    outer = samplers[0]
    is_torchdatas = type(outer).__module__ == "torchdata.stateful_dataloader.sampler"
    is_batcher = isinstance(outer, data.BatchSampler)
    if type(outer) is data.BatchSampler or (is_torchdatas and is_batcher and _deals(samplers[1])):
        return outer.sampler, outer.batch_size, outer.drop_last
    return outer, None, False


def _deals(sampler: Any) -> bool:
    """Whether it is a DistributedSampler that orders the samples as torch's does."""
    if not isinstance(sampler, data.DistributedSampler):
        return False
    homes = ("torch.utils.data.distributed", "torchdata.stateful_dataloader.sampler")
    return type(sampler).__iter__.__module__ in homes


def dealer_of(loader: DataLoader[Any]) -> Any:
    sampler = _split(samplers_of(loader))[0]
    return sampler if _deals(sampler) else None


def share_of(loader: DataLoader[Any]) -> tuple[int, int]:
    """Which rank this loader loads for, and of how many."""
    if (dealer := dealer_of(loader)) is None:
        return envelope.rank_and_ranks()
    return int(dealer.rank), int(dealer.num_replicas)


def settings_of(loader: DataLoader[Any]) -> dict[str, Any]:
    """By the names that an error gives them."""
    is_stream, samplers = isinstance(loader.dataset, data.IterableDataset), samplers_of(loader)
    size = getattr(loader.batch_sampler, "batch_size", None)
    settings = {
        "kind of dataset": "iterable" if is_stream else "map-style",
        "batch size": size if type(size) is int else None,
        "drop_last": bool(getattr(loader.batch_sampler, "drop_last", False)),
    }
    if is_stream:
        return settings
    sampler, dataset = samplers[-1], loader.dataset
    settings["dataset length"] = len(dataset) if hasattr(dataset, "__len__") else None
    settings["sampler"] = type(sampler).__name__
    if _deals(sampler):
        settings["sampler's seed"] = int(sampler.seed) if sampler.shuffle else None
    elif is_torchs([sampler]) and hasattr(sampler, "__len__"):
        settings["sampler's length"] = len(sampler)
    return settings


def is_torchs(samplers: list[Any]) -> bool:
    """Then their generators and epochs are all that they carry from one epoch to the next."""
    return all(type(sampler).__module__.startswith("torch.utils.data") for sampler in samplers)


def _rest_of_epoch(sampler: Any, dealt: int) -> Iterator[int]:
    whole = copy.copy(sampler)
    whole.rank, whole.num_replicas = 0, 1
    whole.num_samples = whole.total_size = len(sampler.dataset)
    everything = list(data.DistributedSampler.__iter__(whole))
    rest, ranks = everything[dealt:], sampler.num_replicas
    if sampler.drop_last:
        del rest[len(rest) - len(rest) % ranks :]
    else:
        rest += itertools.islice(itertools.cycle(everything), -len(rest) % ranks)
    return iter(rest[sampler.rank :: ranks])


class Order:
    """Stands in for the loader's sampler, and keeps the track of the latest epoch."""

    def __init__(self, around: Surroundings) -> None:
        self._around = around
        self.track: ResumableTrack | None = None
        self.dealt = 0
        self.is_held = False  # ``iter`` then gives the same track again

    def __len__(self) -> int:
        return len(self._around.samplers[0])

    def new_track(self, dealt: int = 0) -> ResumableTrack:
        sampler, size, drop_last = _split(self._around.samplers)
        open = functools.partial(_rest_of_epoch, sampler, dealt) if dealt else lambda: iter(sampler)
        course = Course(sampler, open, size, drop_last, uses_hooks=not _deals(sampler))
        self.track, self.dealt = ResumableTrack(course, self._around), dealt
        return self.track

    def __iter__(self) -> Iterator[Any]:
        if self.is_held:
            return self.track or iter(())
        track = self.new_track()
        track.begin()
        return track
