"""Every private name of torch's that the loader relies on.

This file imports under any torch. The others may not, and then ``hardening`` falls back to torch.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from torch.utils.data import DataLoader

ITERATOR_FACTORY = "_get_iterator"
T_co = TypeVar("T_co", covariant=True)


def drop_persistent_iterator(loader: DataLoader[Any]) -> None:
    loader._iterator = None


class StockLoader(DataLoader[T_co]):
    """A subclass makes iterators in ``_make_iterator``, which is given torch's way to make one."""

    _make_iterator: Callable[[Callable[[], Any]], Any]

    def _get_iterator(self) -> Any:
        return self._make_iterator(super()._get_iterator)
