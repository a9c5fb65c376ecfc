"""Turns a batch into a parcel, in the worker.

A region is a run of bytes, either inline or in a slab. A parcel is a region that holds the pickle
of ``(outline, regions, body, parts)``.

- The outline is the batch's lists and dicts. A leaf is a new tensor, as its dtype, shape and
  region, or else the position of an object in the body. Often the whole batch is one such object.
- The body is the pickle of those objects, with tensors, storages and arrays out of band.
- A part says how to make one of those from a region. Tensors that overlap in one storage share a
  region, so they still alias. Two storages never do, even at the same address.
"""

import io
import pickle
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
import xxhash

from loaderproof.loader.transport import slabs, unpacking
from loaderproof.loader.transport.messages import Region
from loaderproof.loader.transport.unpacking import Outline

_SMALL_STORAGE = 4096
_SMALL_ARRAY = 1000  # NumPy unpickles one of up to this many bytes into memory of its own
_PLACEHOLDER = pickle.PickleBuffer(bytearray())
DTYPE_NUMBERS = {dtype: number for number, dtype in enumerate(unpacking.DTYPES)}
_NO_LAYOUT = (None, None, None, None)


def is_plain(value: Any) -> bool:
    return (
        type(value) is torch.Tensor
        and value.is_cpu
        and value.layout is torch.strided
        and not (value.is_nested or value.is_quantized or value.requires_grad)
    )


class _Reducers(dict[type, Any]):
    """multiprocessing's, but with the bulk data set aside.

    Unusual tensors reduce as in torch, down to their storages. A dispatch table is searched from
    C, where a ``reducer_override`` would be called for every object.
    """

    def __init__(self) -> None:
        self.set_aside: list[Any] = []
        self._theirs: dict[type, Any] = {}
        self._registered: tuple[dict[type, Any], ...] = ()

    def refresh(self) -> None:
        """A dataset may register a reducer at any time."""
        known: Any = ForkingPickler
        tables = (known._copyreg_dispatch_table, known._extra_reducers)
        if tables != self._registered:
            self._registered = tuple(map(dict, tables))
            self._theirs = tables[0] | tables[1]
            self.clear()
            self.update(self._theirs)
            self[torch.Tensor], self[torch.UntypedStorage] = self._tensor, self._storage
            self.setdefault(np.ndarray, self._array)

    def _tensor(self, tensor: torch.Tensor) -> Any:
        if not is_plain(tensor):
            return self._theirs[torch.Tensor](tensor)
        if tensor.is_conj() or tensor.is_neg():  # its memory holds other values than it does
            tensor = tensor.resolve_conj().resolve_neg()
        self.set_aside.append(tensor)
        return unpacking.as_is, (_PLACEHOLDER,)

    def _storage(self, storage: torch.UntypedStorage) -> Any:
        if storage.device.type != "cpu":
            return self._theirs[torch.UntypedStorage](storage)
        self.set_aside.append(storage)
        return unpacking.as_is, (_PLACEHOLDER,)

    @staticmethod
    def _array(array: "np.ndarray[Any, Any]") -> Any:
        """It arrives as the default protocol, which torch's queue uses, would have left it.

        Before protocol 5 that is writable, in native byte order, and in C's order unless it was
        in Fortran's. Only protocol 5 can set the bytes aside.
        """
        dtype, flags = array.dtype, array.flags
        is_bulk = array.nbytes > _SMALL_ARRAY and dtype.isnative and not dtype.hasobject
        if not is_bulk or pickle.DEFAULT_PROTOCOL >= 5:
            return array.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        if not (flags.forc and flags.writeable):
            array = array.copy("F" if flags.f_contiguous else "C")
        return array.__reduce_ex__(5)


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    """The bytes of its storage that a tensor reaches."""
    start = int(tensor.storage_offset())
    if tensor.is_contiguous() or not tensor.numel():
        reach = tensor.numel()
    else:
        reach = 1 + sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
    return start * tensor.element_size(), (start + reach) * tensor.element_size()


def _without_gaps(tensor: torch.Tensor) -> torch.Tensor:
    """As integers, since torch can't copy some narrow dtypes, such as uint4."""
    copyable = {1: torch.uint8, 2: torch.int16}.get(tensor.element_size(), tensor.dtype)
    return tensor.view(copyable).clone(memory_format=torch.contiguous_format).view(tensor.dtype)


def _bytes_of(value: torch.Tensor | torch.UntypedStorage) -> int:
    return value.nbytes if isinstance(value, torch.Tensor) else value.nbytes()


class Packer:
    def __init__(self, lender: slabs.Lender) -> None:
        self._lender = lender
        self._reducers = _Reducers()
        # For the batch in hand:
        self._digest: xxhash.xxh3_64 | None = None
        self._objects: list[Any] = []
        self._bulk: list[Any] = []
        self._regions: list[Region] = []
        self._parts: list[tuple[Any, ...]] = []

    def pack(
        self, sketch: Callable[[Any], Outline], content: Any, digest: bool
    ) -> tuple[Region, int]:
        """The parcel and, if asked for, a checksum that does not depend on the route it takes.

        ``sketch`` makes the content's outline, with the ``add`` methods.
        """
        self._digest = xxhash.xxh3_64() if digest else None
        try:
            outline = sketch(content)
            body = self._pack_objects() if self._objects else b""
            # Inline regions go with the body, so that many small ones can share a slab.
            contents = pickle.dumps((outline, self._regions, body, self._parts), 5)
        finally:
            self._objects, self._regions, self._parts = [], [], []
        if not self._digest:
            return self._place(contents), 0
        self._digest.update(ascii(outline).encode() + body)
        return self._place(contents), self._digest.intdigest()

    def add_object(self, value: Any) -> int:
        self._objects.append(value)
        return len(self._objects) - 1

    def add_bytes(self, data: bytes | memoryview) -> int:
        if self._digest:
            self._digest.update(data)
        self._regions.append(bytes(data) if len(data) < slabs.MIN_BYTES else self._place(data))
        return len(self._regions) - 1

    def add_slab(self, slab: slabs.Slab, size: int) -> int:
        if self._digest:
            self._digest.update(memoryview(slab.mapping)[:size])
        self._regions.append((slab.number, size))
        return len(self._regions) - 1

    def _pack_objects(self) -> bytes:
        file, reducers = io.BytesIO(), self._reducers
        try:
            reducers.refresh()
            pickler = pickle.Pickler(file, 5, buffer_callback=self._bulk.append)
            pickler.dispatch_table = reducers
            pickler.dump(self._objects)
            self._pack_bulk()
        finally:  # or the batch's slabs would stay in use
            self._bulk, reducers.set_aside = [], []
        return file.getvalue()

    def _pack_bulk(self) -> None:
        bulk, set_aside = self._bulk, iter(self._reducers.set_aside)
        parts = self._parts = [()] * len(bulk)
        users: dict[int, tuple[torch.UntypedStorage, list[int]]] = {}
        for position, value in enumerate(bulk):
            if value is _PLACEHOLDER:
                value = bulk[position] = next(set_aside)
                storage = value.untyped_storage() if type(value) is torch.Tensor else value
                users.setdefault(id(storage), (storage, []))[1].append(position)
            else:
                parts[position] = (unpacking.BUFFER, self.add_bytes(value.raw()), *_NO_LAYOUT)
        for storage, positions in users.values():
            first, size = bulk[positions[0]], storage.nbytes()
            is_whole = len(positions) == 1 and first.nbytes == size and first.is_contiguous()
            if is_whole and size:
                region, dtype = self._add_memory(storage, 0, size), DTYPE_NUMBERS[first.dtype]
                shape, strides = tuple(first.shape), first.stride()
                parts[positions[0]] = (unpacking.WHOLE_TENSOR, region, dtype, shape, strides, 0)
            else:
                self._pack_storage(storage, positions)

    def _place(self, data: bytes | memoryview) -> Region:
        size = len(data)
        if size >= slabs.MIN_BYTES and (slab := self._lender.reserve(size)):
            slab.mapping[:size] = data
            return slab.number, size
        return bytes(data)

    def _add_memory(self, storage: torch.UntypedStorage, start: int, end: int) -> int:
        address, size = storage.data_ptr() + start, end - start
        # It was collated in place. Any other storage over that slab has to get a copy.
        if hasattr(storage, "loaderproof_memory") and (slab := self._lender.lend(address)):
            return self.add_slab(slab, size)
        return self.add_bytes(unpacking.memory_at(address, size) if size else b"")

    def _pack_storage(self, storage: torch.UntypedStorage, positions: list[int]) -> None:
        values, size = [self._bulk[position] for position in positions], storage.nbytes()
        if size <= max(_SMALL_STORAGE, 2 * sum(_bytes_of(v) for v in values)):
            self._pack_run(storage, 0, size, positions)
            return
        # A few rows of a large table: send only those, each overlapping group as one run.
        spans = [_span(v) if isinstance(v, torch.Tensor) else (0, size) for v in values]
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
                dense = self._bulk[members[0]] = _without_gaps(alone)
                self._pack_run(dense.untyped_storage(), 0, dense.nbytes, members)
            else:
                widest = max(self._bulk[member].element_size() for member in members)
                self._pack_run(storage, start - start % widest, end, members)

    def _pack_run(
        self, storage: torch.UntypedStorage, start: int, end: int, positions: list[int]
    ) -> None:
        region = self._add_memory(storage, start, end)
        for position in positions:
            value = self._bulk[position]
            if isinstance(value, torch.Tensor):
                offset = value.storage_offset() - start // value.element_size()
                layout = (DTYPE_NUMBERS[value.dtype], tuple(value.shape), value.stride(), offset)
                self._parts[position] = (unpacking.VIEW, region, *layout)
            else:
                self._parts[position] = (unpacking.STORAGE, region, *_NO_LAYOUT)
