"""Turns a batch into a parcel, in the worker.

A region is a run of bytes, either inline or in a slab. A parcel is a region that holds the pickle
of ``(body, regions, parts)``. The body is the batch's pickle, with tensors, storages and arrays out
of band. A part says how to make one of those from a region. Tensors that overlap share a region, so
they still alias.
"""

import collections
import ctypes
import io
import pickle
import zlib
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from loaderproof.loader import compat, slabs
from loaderproof.loader.unpacking import BUFFER, STORAGE, TENSOR, Region, as_is

_SMALL_STORAGE = 4096
_PLACEHOLDER = bytearray()


def stack_into_slab(lender: slabs.Lender, batch: Sequence[torch.Tensor], **options: Any) -> Any:
    """``default_collate``'s step for tensors, writing straight to where the trainer will read."""
    first = batch[0]
    if first.is_nested or first.layout is not torch.strided:
        return compat.stock_stack(batch, **options)  # for its error message
    shape = (len(batch), *first.shape)
    count = len(batch) * first.numel()
    lease = lender.take(count * first.element_size()) if _is_plain(first) else None
    if lease is None:
        out = first.new_empty(shape)
    else:
        out = torch.frombuffer(lease, dtype=first.dtype, count=count).view(shape)
    return torch.stack(tuple(batch), 0, out=out)


def _is_plain(value: Any) -> bool:
    return (
        type(value) is torch.Tensor
        and value.is_cpu
        and value.layout is torch.strided
        and not (value.is_nested or value.is_quantized or value.requires_grad)
    )


class _Pickler(ForkingPickler):
    """Sets the bulk data aside. Unusual tensors reduce as in torch, down to their storages."""

    def __init__(self, file: io.BytesIO, bulk: list[Any]) -> None:
        pending: list[Any] = []
        self._pending = pending
        # Not a method: a cycle through the pickler would keep the batch's slabs in use.
        super().__init__(
            file, 5, True, lambda buffer: bulk.append(pending.pop() if pending else buffer)
        )

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if _is_plain(value) or (kind is torch.UntypedStorage and value.device.type == "cpu"):
            self._pending.append(value)
            return as_is, (pickle.PickleBuffer(_PLACEHOLDER),)
        if kind is np.ndarray and not value.flags.writeable:
            return value.copy(order="K").__reduce_ex__(5)  # torch's arrive writable
        return NotImplemented


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    """The bytes of its storage that a tensor reaches."""
    start = int(tensor.storage_offset())
    if tensor.is_contiguous() or not tensor.numel():
        reach = tensor.numel()
    else:
        reach = 1 + sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
    return start * tensor.element_size(), (start + reach) * tensor.element_size()


class _Packer:
    def __init__(self, lender: slabs.Lender, bulk: list[Any], digest: bool) -> None:
        self.digest = 0
        self._digesting = digest
        self._lender = lender
        self._bulk = bulk
        self.regions: list[Region] = []
        self.parts: list[tuple[Any, ...]] = [()] * len(bulk)
        users = collections.defaultdict(list)
        for position, value in enumerate(bulk):
            if isinstance(value, pickle.PickleBuffer):
                self.add_to_digest(value.raw())
                self.parts[position] = (BUFFER, self._add(self.place_buffer(value.raw())))
            else:
                storage = value.untyped_storage() if isinstance(value, torch.Tensor) else value
                users[storage.data_ptr(), storage.nbytes()].append(position)
        for (address, size), positions in users.items():
            self._pack_storage(address, size, positions)

    def add_to_digest(self, data: bytes | memoryview) -> None:
        if self._digesting:
            self.digest = zlib.crc32(data, self.digest)

    def _add(self, region: Region) -> int:
        self.regions.append(region)
        return len(self.regions) - 1

    def place_buffer(self, data: memoryview) -> Region:
        lease = self._lender.take(len(data))
        if lease is None:
            return bytes(data)
        memoryview(lease).cast("B")[: len(data)] = data
        slab = self._lender.lend(ctypes.addressof(lease))
        assert slab is not None
        return slab, len(data)

    def _place_memory(self, address: int, size: int) -> Region:
        if self._digesting and size:
            self.add_to_digest(np.asarray(_Memory(address, size)).data)
        slab = self._lender.lend(address)
        if slab is not None:
            return slab, size  # it was collated in place
        if size < slabs.MIN_BYTES:
            return ctypes.string_at(address, size)
        return self.place_buffer(np.asarray(_Memory(address, size)).data)

    def _pack_storage(self, address: int, size: int, positions: list[int]) -> None:
        values = [self._bulk[position] for position in positions]
        spans = [_span(v) if isinstance(v, torch.Tensor) else (0, size) for v in values]
        if size <= max(_SMALL_STORAGE, 2 * sum(_bytes_of(v) for v in values)):
            self._pack_run(address, 0, size, positions)
            return
        # A few rows of a large table: send only those, each overlapping group as one run.
        runs: list[tuple[int, int, list[int]]] = []
        for (start, end), position in sorted(zip(spans, positions, strict=True)):
            if runs and start < runs[-1][1]:
                start, reached, members = runs.pop()
                runs.append((start, max(end, reached), [*members, position]))
            else:
                runs.append((start, end, [position]))
        for start, end, members in runs:
            alone = self._bulk[members[0]] if len(members) == 1 else None
            if alone is not None and end - start > max(slabs.MIN_BYTES, 8 * _bytes_of(alone)):
                dense = self._bulk[members[0]] = alone.clone(memory_format=torch.contiguous_format)
                self._pack_run(dense.data_ptr(), 0, dense.nbytes, members)
            else:
                widest = max(self._bulk[member].element_size() for member in members)
                self._pack_run(address, start - start % widest, end, members)

    def _pack_run(self, address: int, start: int, end: int, positions: list[int]) -> None:
        region = self._add(self._place_memory(address + start, end - start))
        for position in positions:
            value = self._bulk[position]
            if isinstance(value, torch.Tensor):
                offset = value.storage_offset() - start // value.element_size()
                layout = (value.dtype, offset, tuple(value.shape), value.stride())
                self.parts[position] = (TENSOR, region, *layout)
            else:
                self.parts[position] = (STORAGE, region)


def _bytes_of(value: torch.Tensor | torch.UntypedStorage) -> int:
    return value.nbytes if isinstance(value, torch.Tensor) else value.nbytes()


class _Memory:
    """Raw memory, in a form that NumPy can view."""

    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, False),
        }


def pack(batch: Any, lender: slabs.Lender, *, digest: bool = False) -> tuple[Region, int]:
    """The parcel and, if asked for, a checksum that does not depend on the route that it takes."""
    file = io.BytesIO()
    bulk: list[Any] = []
    _Pickler(file, bulk).dump(batch)
    body, packer = file.getvalue(), _Packer(lender, bulk, digest)
    packer.add_to_digest(body)
    # Inline regions go with the body, so that many small ones can share a slab.
    contents = pickle.dumps((body, packer.regions, packer.parts), 5)
    return packer.place_buffer(memoryview(contents)), packer.digest
