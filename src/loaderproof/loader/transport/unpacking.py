"""Turns a parcel (see ``packing``) back into a batch, in the trainer."""

import ctypes
import pickle
from collections.abc import Sequence
from typing import Any

import torch

from loaderproof.loader.transport.messages import Region
from loaderproof.loader.transport.slabs import Lease

Outline = list[Any] | dict[str, Any] | tuple[int, tuple[int, ...], int] | int
Leases = dict[int, Lease]
# The kinds of part. A whole tensor fills its region, and nothing else refers to that.
WHOLE_TENSOR, VIEW, STORAGE, BUFFER = range(4)
# A part names its dtype by position, which pickles much faster.
DTYPES = sorted({value for value in vars(torch).values() if type(value) is torch.dtype}, key=str)

_CPU = torch.device("cpu")
_ALIGNMENT = 64  # torch's
_first_byte = ctypes.c_char.from_buffer
_ALL_MEMORY = ctypes.c_char * (1 << 60)  # one type for every size, since making one is slow


def as_is(value: Any) -> Any:
    """Stands in the pickle for a tensor or storage, which then arrives ready-made."""
    return value


def memory_at(address: int, size: int) -> memoryview:
    return memoryview(_ALL_MEMORY.from_address(address)).cast("B")[:size]


def _view(region: Region, leases: Leases) -> memoryview:
    if isinstance(region, bytes):
        return memoryview(region)
    slab, size = region
    return memoryview(leases[slab]).cast("B")[:size]


def tensor_over(
    memory: Any, size: int, dtype: torch.dtype, shape: Sequence[int], start: int = 0
) -> torch.Tensor:
    """A contiguous tensor over ``size`` bytes, which stay for as long as its storage.

    ``share_memory_``, or sending a tensor to another process, swaps the memory under its storage,
    while a ``.numpy()`` alias still points at the old. torch's batches are shared already, so for
    them nothing moves. The alias keeps the storage alive, so here the storage keeps the memory.
    """
    tensor = torch.frombuffer(memory, dtype=dtype, count=size // dtype.itemsize, offset=start)
    if len(shape) > 1:
        tensor.resize_(*shape)
    tensor.untyped_storage().loaderproof_memory = memory  # type: ignore[attr-defined]
    return tensor


def _tensor(
    region: Region, leases: Leases, dtype: torch.dtype, shape: Sequence[int], copy: bool
) -> torch.Tensor:
    """Contiguous, and the size of the region."""
    content: Any = region
    if type(region) is tuple:
        if not copy:
            return tensor_over(leases[region[0]], region[1], dtype, shape)
        content = _view(region, leases)
    if not (size := len(content)):
        return torch.empty(shape, dtype=dtype, device=_CPU)
    memory = bytearray(size + _ALIGNMENT)
    start = -ctypes.addressof(_first_byte(memory)) % _ALIGNMENT
    memoryview(memory)[start : start + size] = content
    return tensor_over(memory, size, dtype, shape, start)


def _flat(region: Region, leases: Leases, dtype: torch.dtype, copy: bool) -> torch.Tensor:
    size = len(region) if isinstance(region, bytes) else region[1]
    return _tensor(region, leases, dtype, [size // dtype.itemsize], copy)


def _bulk(regions: list[Region], parts: list[Any], leases: Leases, copy: bool) -> list[Any]:
    storages: dict[int, torch.UntypedStorage] = {}
    bulk: list[Any] = []
    for kind, number, dtype, shape, strides, offset in parts:
        region = regions[number]
        if kind == WHOLE_TENSOR:
            bulk.append(_flat(region, leases, DTYPES[dtype], copy).as_strided_(shape, strides))
        elif kind == BUFFER:
            view = _view(region, leases)
            bulk.append(bytearray(view) if copy or view.readonly else view)
        else:
            if number not in storages:
                storages[number] = _flat(region, leases, torch.uint8, copy).untyped_storage()
            storage = storages[number]
            if kind == STORAGE:
                bulk.append(storage)
            else:
                empty = torch.empty(0, dtype=DTYPES[dtype], device=_CPU)
                bulk.append(empty.set_(storage, offset, shape, strides))
    return bulk


def _fill(outline: Any, regions: list[Region], objects: Any, leases: Leases, copy: bool) -> Any:
    """In place: the outline is the trainer's own copy."""
    for key, leaf in outline.items() if type(outline) is dict else enumerate(outline):
        kind = type(leaf)
        if kind is tuple:
            dtype, shape, number = leaf
            outline[key] = _tensor(regions[number], leases, DTYPES[dtype], shape, copy)
        elif kind is int:
            outline[key] = objects[leaf]
        else:
            _fill(leaf, regions, objects, leases, copy)
    return outline


def unpack(parcel: Region, leases: Leases, copy: bool) -> Any:
    """The batch. With ``copy`` it shares no memory with the slabs."""
    contents = parcel if type(parcel) is bytes else _view(parcel, leases)
    outline, regions, body, parts = pickle.loads(contents)
    objects = body and pickle.loads(body, buffers=_bulk(regions, parts, leases, copy))
    return _fill([outline], regions, objects, leases, copy)[0]
