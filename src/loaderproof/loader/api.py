"""``loaderproof.DataLoader``."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch.utils.data
from torch.utils.data import Dataset

from loaderproof import options
from loaderproof.loader import hardening
from loaderproof.loader.compat import StockLoader, T_co, drop_persistent_iterator
from loaderproof.loader.job import note_prefetch
from loaderproof.loader.stats import StatsAttribute

if TYPE_CHECKING:
    from typing_extensions import Self


class DataLoader(StockLoader[T_co]):
    """torch's DataLoader, with workers that are replaced when they die and never outlive it.

    It takes torch's arguments, yields the same batches for the same seed, and adds these options:

    Args:
        max_retries: how often one batch is redone after its worker died on it, or one sample
            is tried again under ``retry_on``, before an error takes its place.
        shutdown_timeout: the seconds that all workers together get to finish their sample and
            exit, before they are interrupted. By default 5 for each that is busy, as in torch.
        stall_timeout: the seconds that the trainer waits on one sample before its worker is
            replaced, as if it had died. By default there is no limit.
        replace_bad_samples: how many different samples of a map-style dataset may be replaced by
            others, because they raise or keep killing their worker. By default none.
        restart_streams: whether a worker of an IterableDataset starts its stream again if its
            place can't be verified after a death. By default that is an error.
        retry_on: the exception classes, or their names, after which a sample is tried again, with
            growing waits and the same random draws. By default none.
        fetch_threads: how many samples each worker fetches at a time. The dataset must be
            thread-safe, or have an ``async def __getitem__``. By default it fetches one by one.

    Its ``stats`` has ``respawns``, ``retries``, ``wait_seconds``, and ``replaced_samples`` as pairs
    of indices.
    """

    stats = StatsAttribute()
    # For a loader that an earlier release pickled:
    retry_on: options.Errors = ()
    fetch_threads = 0

    def __init__(
        self,
        dataset: Dataset[T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        max_retries: int = 3,
        shutdown_timeout: float | None = None,
        stall_timeout: float | None = None,
        replace_bad_samples: int = 0,
        restart_streams: bool = False,
        retry_on: options.Errors = (),
        fetch_threads: int = 0,
    ) -> None:
        self.max_retries = max_retries
        self.shutdown_timeout = shutdown_timeout
        self.stall_timeout = stall_timeout
        self.replace_bad_samples = replace_bad_samples
        self.restart_streams = restart_streams
        self.retry_on = retry_on
        self.fetch_threads = fetch_threads
        self._options().resolved()
        for name in ("replace_bad_samples", "fetch_threads"):
            if getattr(self, name) and isinstance(dataset, torch.utils.data.IterableDataset):
                raise ValueError(f"{name} needs a map-style dataset")
        for name in ("stall_timeout", "fetch_threads"):
            if getattr(self, name) and num_workers == 0:
                raise ValueError(f"{name} needs num_workers above 0")
        if num_workers > 0 and prefetch_factor == 0:
            raise ValueError("prefetch_factor must be at least 1")
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        note_prefetch(self, prefetch_factor)
        hardening.check_platform(f"This {hardening.name_of(self)} is not hardened")

    def _options(self) -> options.Options:
        # They are attributes because Lightning rebuilds a loader from those.
        return options.Options(**{name: getattr(self, name) for name in options.NAMES})

    def _make_iterator(self, stock: Callable[[], Any]) -> Any:
        return hardening.make_iterator(self, self._options(), stock, drop_in=False)

    def close(self) -> None:
        """End the workers of all this loader's iterators. Iterating again starts new ones."""
        hardening.close_iterators_of(self)
        drop_persistent_iterator(self)

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
