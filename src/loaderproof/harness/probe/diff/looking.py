"""Describes everything that a trainer can tell about a batch."""

import collections
import dataclasses
import functools
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
import xxhash

from loaderproof.harness.probe.diff.samples import MEANT, SENT
from loaderproof.model.observation import NO, YES, Facts

_SHOWN = 4  # values, ahead of the checksum of all
_MAX_TEXT = 60
_MAX_PATHS = 8
_THIN = 8
_SEQUENCES = (list, tuple, collections.deque)
# Whether two of these are one object matters, since they can change.
_MUTABLE = (torch.Tensor, np.ndarray, list, Mapping, collections.deque, bytearray)


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        yield from ((f"[{key!r}]", part) for key, part in value.items())
    elif isinstance(value, _SEQUENCES) or getattr(value, "dtype", None) == np.dtype(object):
        yield from ((f"[{n}]", part) for n, part in enumerate(value))
    elif dataclasses.is_dataclass(value) or isinstance(value, torch.Tensor):
        yield from ((f".{name}", part) for name, part in vars(value).items())
    elif isinstance(value, np.ma.MaskedArray):
        yield from ((".mask", value.mask), (".fill_value", value.fill_value))


def is_dense(value: Any) -> bool:
    """Whether it is an array or a tensor, with strides over memory that we can read."""
    if isinstance(value, torch.Tensor):
        return value.is_cpu and value.layout is torch.strided and not value.is_nested
    return isinstance(value, np.ndarray) and not value.dtype.hasobject


def _memory(value: Any) -> Any:
    """An array of raw elements over the same memory. It must not outlive ``value``."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    size = value.element_size()
    if not value.numel():
        return np.empty(0)
    interface = {
        "version": 3,
        "data": (value.data_ptr(), True),
        "typestr": f"|V{size}",
        "shape": tuple(value.shape),
        "strides": tuple(stride * size for stride in value.stride()),
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


def _checksum(data: bytes) -> str:
    return f"#{xxhash.xxh32_hexdigest(data)}"


def values_of(value: Any) -> str:
    """The first few, and a checksum of all."""
    if isinstance(value, torch.UntypedStorage):
        return values_of(torch.empty(0, dtype=torch.uint8).set_(value))
    if isinstance(value, np.ndarray):
        array = np.asarray(value)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        return f"{str(array.flat[:_SHOWN].tolist())[:_MAX_TEXT]} {_checksum(array.tobytes())}"
    if not isinstance(value, torch.Tensor):
        text = repr(value[:_MAX_TEXT] if isinstance(value, bytes | bytearray) else value)
        whole = f" {_checksum(bytes(value))}" if isinstance(value, bytes | bytearray) else ""
        return text[:_MAX_TEXT] + whole
    if value.is_meta:
        return "none"
    if value.is_nested:
        return " ".join(map(values_of, value.unbind()))
    if value.layout is not torch.strided:
        return values_of(value.to_dense())
    tensor = value.int_repr() if value.is_quantized else value.resolve_conj().resolve_neg()
    raw = _memory(tensor)
    try:
        return values_of(raw.view(str(tensor.dtype).removeprefix("torch.")))
    except (TypeError, ValueError):  # NumPy lacks this dtype
        return f"bytes {raw.flat[:_SHOWN].tobytes().hex(' ')} {_checksum(raw.tobytes())}"


def _yes(truth: object) -> str:
    return YES if truth else NO


def _layout_of_tensor(tensor: torch.Tensor) -> Facts:
    flags = {
        "requires_grad": tensor.requires_grad,
        "not a leaf": not tensor.is_leaf,
        "inference": tensor.is_inference(),
        "nested": tensor.is_nested,
        "coalesced": tensor.layout is torch.sparse_coo and tensor.is_coalesced(),
        "unaligned": is_dense(tensor) and tensor.data_ptr() % tensor.element_size(),
    }
    names = [str(tensor.device), str(tensor.layout), *(name for name in flags if flags[name])]
    facts: Facts = {"flags": ", ".join(names)}
    if is_dense(tensor):
        size = tensor.untyped_storage().nbytes()
        facts["strides"] = str(tensor.stride())
        reach = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        facts["thin"] = _yes(tensor.numel() and reach >= _THIN * tensor.numel())
        facts["storage"] = f"offset {tensor.storage_offset()} in {size} bytes"
        facts["is_shared"] = _yes(tensor.is_shared())
    return facts


def _describe(value: Any, members: list[str]) -> Facts:
    facts: Facts = {"type": type(value).__qualname__, "members": " ".join(members)}
    is_array, is_tensor = isinstance(value, np.ndarray), isinstance(value, torch.Tensor)
    if is_array or is_tensor:
        facts["dtype"] = str(value.dtype)
        facts["shape"] = "ragged" if is_tensor and value.is_nested else str(tuple(value.shape))
    if _has_values(value):
        facts["values"] = values_of(value)
    if is_tensor:
        facts |= _layout_of_tensor(value)
    elif is_array:
        facts["strides"] = str(value.strides)
        facts["flags"] = "aligned" if value.flags.aligned else "unaligned"
        facts["writable"] = _yes(value.flags.writeable)
    return facts


def _has_values(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    return not (isinstance(value, (Mapping, *_SEQUENCES)) or dataclasses.is_dataclass(value))


def overlap(memory: Any, others: dict[str, Any]) -> str:
    names = [name for name, other in others.items() if np.shares_memory(memory, other)]
    return "; ".join(names[:_MAX_PATHS]) or "nothing"


class Look:
    """One batch, taken apart. It keeps the batch alive."""

    def __init__(self, batch: Any, root: str = "batch") -> None:
        self.objects: dict[str, Any] = {}  # by path, each object once
        self._repeats: dict[str, str] = {}
        self._members: dict[str, list[str]] = {}
        self._copies: dict[str, Any] = {}
        first_paths: dict[int, str] = {}
        waiting = [(root, batch)]
        while waiting:
            path, value = waiting.pop()
            if isinstance(value, _MUTABLE) or dataclasses.is_dataclass(value):
                first = first_paths.setdefault(id(value), path)
                if first != path:
                    self._repeats[path] = first
                    continue
            parts = dict(_parts(value))
            self.objects[path], self._members[path] = value, list(parts)
            if isinstance(value, dict) and SENT in value:
                self._copies[f"{path}[{SENT!r}]"] = value.get(MEANT)
            waiting += [(path + name, part) for name, part in reversed(parts.items())]

    @functools.cached_property
    def dense(self) -> dict[str, Any]:
        return {path: value for path, value in self.objects.items() if is_dense(value)}

    def memories(self) -> dict[str, Any]:
        return {path: _memory(value) for path, value in self.dense.items()}

    def describe(self, outside: dict[str, Any]) -> dict[str, Facts]:
        """``outside`` names the memories of the dataset and of the batches that are kept."""
        found: dict[str, Facts] = {}
        earlier: dict[str, Any] = {}
        for path, value in self.objects.items():
            found[path] = _describe(value, self._members[path]) | self._meant(path)
            found[path]["same object as"] = "nothing"
            if path in self.dense:
                memory = _memory(value)
                found[path]["shares memory with"] = overlap(memory, earlier)
                found[path]["shares memory outside"] = overlap(memory, outside)
                earlier[path] = memory
        for path, first in self._repeats.items():
            found[path] = {"type": found[first]["type"], "same object as": first}
        return found

    def values(self) -> dict[str, Facts]:
        """For a second look."""
        return {
            path: {"type": type(value).__qualname__, "values": values_of(value)} | self._meant(path)
            for path, value in self.dense.items()
        }

    def _meant(self, path: str) -> Any:
        return {"meant": values_of(self._copies[path])} if path in self._copies else {}
