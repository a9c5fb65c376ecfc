"""Turns a parcel (see ``packing``) back into a batch, in the trainer."""

import ctypes
import pickle
from typing import Any

import torch

from loaderproof.loader.slabs import Lease

Region = bytes | tuple[int, int]  # the bytes themselves, or a slab and how much of it
BUFFER, STORAGE, TENSOR = range(3)


def as_is(value: Any) -> Any:
    """Stands in the pickle for a tensor or storage, which then arrives ready-made."""
    return value


def _view(region: Region, leases: dict[int, Lease]) -> memoryview:
    if isinstance(region, bytes):
        return memoryview(region)
    slab, size = region
    return memoryview(leases[slab]).cast("B")[:size]


def _storage(region: Region, leases: dict[int, Lease], copy: bool) -> torch.UntypedStorage:
    if isinstance(region, bytes):
        source, size = region, len(region)
    else:
        source, size = leases[region[0]], region[1]  # type: ignore[assignment]
    if copy or not size or isinstance(region, bytes):
        storage = torch.UntypedStorage(size, device="cpu")
        ctypes.memmove(storage.data_ptr(), source, size)
        return storage
    storage = torch.frombuffer(source, dtype=torch.uint8, count=size).untyped_storage()
    # Sending a tensor to another process swaps the memory under its storage, while a .numpy() alias
    # still points at the slab. The alias keeps the storage alive, so the storage keeps the lease.
    storage.loaderproof_lease = source  # type: ignore[attr-defined]
    return storage


def unpack(parcel: Region, leases: dict[int, Lease], *, copy: bool) -> Any:
    """The batch. With ``copy`` it shares no memory with the slabs."""
    body, regions, parts = pickle.loads(_view(parcel, leases))
    storages: dict[int, torch.UntypedStorage] = {}
    bulk: list[Any] = []
    for kind, number, *layout in parts:
        region = regions[number]
        if kind == BUFFER:
            view = _view(region, leases)
            bulk.append(bytearray(view) if copy or view.readonly else view)
            continue
        if number not in storages:
            storages[number] = _storage(region, leases, copy)
        if kind == STORAGE:
            bulk.append(storages[number])
        else:
            dtype, *geometry = layout
            bulk.append(torch.empty(0, dtype=dtype, device="cpu").set_(storages[number], *geometry))
    return pickle.loads(body, buffers=bulk)
