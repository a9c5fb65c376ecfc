"""A checksum of any sample or batch, to compare with another in the same process."""

import pickle
import types
from typing import Any

import torch
import xxhash


def _add_tensor(total: xxhash.xxh3_64, tensor: torch.Tensor) -> None:
    try:
        total.update(tensor.numpy())  # type: ignore[arg-type]
    except (RuntimeError, TypeError, ValueError, BufferError):
        flat = tensor.detach().to_dense().cpu().resolve_conj().resolve_neg().flatten()
        total.update(flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy())  # type: ignore[arg-type]


class _Pickler(pickle.Pickler):
    """Into the checksum. With no memo, it does not matter which equal objects are the same."""

    def __init__(self, total: xxhash.xxh3_64) -> None:
        super().__init__(types.SimpleNamespace(write=total.update), 5)
        self.fast, self._total = True, total

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):  # whose pickle has its address
            _add_tensor(self._total, value)
            return tuple, ()
        if isinstance(value, type) and "<locals>" in value.__qualname__:
            return str, (value.__qualname__,)
        return NotImplemented


def _add(total: xxhash.xxh3_64, value: Any) -> None:
    kind = type(value)
    if kind is torch.Tensor:
        _add_tensor(total, value)
    elif (kind is list or kind is tuple) and value and type(value[0]) is torch.Tensor:
        for item in value:
            _add(total, item)
    elif kind is dict:
        for item in value.values():
            _add(total, item)
    else:
        _Pickler(total).dump(value)


def checksum(value: Any) -> int | None:
    """None if it holds something that can't be pickled."""
    total = xxhash.xxh3_64()
    try:
        _add(total, value)
    except Exception:
        return None
    return total.intdigest()
