"""``loaderproof.DataLoader``."""

import math
import multiprocessing
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import torch.utils.data
from torch.utils.data import Dataset, IterableDataset

if TYPE_CHECKING:
    from typing_extensions import Self

_SUPPORTED = sys.platform == "linux"
if _SUPPORTED:
    from loaderproof.loader import iterator
    from loaderproof.loader.engine import Settings

_T_co = TypeVar("_T_co", covariant=True)


class DataLoader(torch.utils.data.DataLoader[_T_co]):
    """torch's DataLoader, with workers that are replaced when they die and never outlive it.

    It takes torch's arguments, yields the same batches for the same seed, and adds two options:

    Args:
        max_retries: how often one batch is redone after its worker died on it, before an error
            takes its place.
        shutdown_timeout: the seconds that all workers together get to exit. Those that are still
            busy then are killed.
    """

    def __init__(
        self,
        dataset: Dataset[_T_co],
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
        shutdown_timeout: float = 0.5,
    ) -> None:
        if type(max_retries) is not int or max_retries < 0:
            raise ValueError(f"max_retries must be an integer of 0 or more, not {max_retries!r}")
        if not isinstance(shutdown_timeout, int | float) or not 0 <= shutdown_timeout < math.inf:
            raise ValueError(
                f"shutdown_timeout must be a finite number of seconds, not {shutdown_timeout!r}"
            )
        if num_workers > 0 and prefetch_factor == 0:
            raise ValueError("prefetch_factor must be at least 1")
        self.max_retries = max_retries
        self.shutdown_timeout = shutdown_timeout
        self._warned_of_fallback = False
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

    def _why_not_hardened(self) -> str | None:
        if not _SUPPORTED:
            return f"on {sys.platform}"
        if isinstance(self.dataset, IterableDataset):
            return "for an IterableDataset"
        method = (self.multiprocessing_context or multiprocessing).get_start_method()
        return None if method == "fork" else f"under the {method} start method"

    def _get_iterator(self) -> Any:
        if self.num_workers == 0:
            return super()._get_iterator()
        if reason := self._why_not_hardened():
            if not self._warned_of_fallback:
                self._warned_of_fallback = True
                warnings.warn(
                    f"loaderproof.DataLoader is not hardened {reason}; using torch's engine.",
                    RuntimeWarning,
                    stacklevel=3,
                )
            return super()._get_iterator()
        self.check_worker_number_rationality()
        settings = Settings(
            prefetch=self.prefetch_factor or 2,
            in_order=self.in_order,
            timeout=self.timeout,
            max_retries=self.max_retries,
            shutdown_timeout=self.shutdown_timeout,
        )
        return iterator.HardenedIterator(self, settings)

    def __iter__(self) -> Any:
        if not getattr(self._iterator, "is_reusable", True):
            self._iterator = None
        return super().__iter__()

    def close(self) -> None:
        """End the workers of all this loader's iterators. Iterating again starts new ones."""
        if _SUPPORTED:
            iterator.close_iterators_of(self)
        self._iterator = None

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
