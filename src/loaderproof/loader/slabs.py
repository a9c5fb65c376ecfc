"""Reused shared memory for large buffers: one slab holds one buffer at a time.

Ownership: a worker makes a slab, fills it and *lends* it with a result. The trainer takes a *lease*
on it, which every tensor or array over that memory keeps alive. When the lease dies the slab goes
back with the next order, and only then may the worker write to it again. A slab that was leased
when the trainer forked is retired instead, since the child may still read it.

Nothing here ever waits for a slab. When there is none, data travels through the socket; when the
trainer holds too many, it gets copies.
"""

import collections
import ctypes
import dataclasses
import itertools
import mmap
import os
import weakref
from typing import Any

from loaderproof.linux import memfd
from loaderproof.loader import wire

MIN_BYTES = 64 * 1024  # below this a copy through the socket is cheaper
MAX_SLABS = 256  # for each worker
MAX_LEASES = MAX_SLABS // 2
_IDLE_BATCHES = 32  # a slab that goes unused for so long is freed

Lease = ctypes.Array[ctypes.c_char]


def _lease(mapping: mmap.mmap) -> Lease:
    # Views of a ctypes array keep the array itself alive, which those of a memoryview don't.
    return (ctypes.c_char * len(mapping)).from_buffer(mapping)


@dataclasses.dataclass(slots=True)
class _Slab:
    number: int
    mapping: mmap.mmap
    address: int
    unsent_fd: int | None
    last_used: int = 0
    lent: bool = False
    # A collate function may keep what it built, so the worker holds leases too.
    local_lease: "weakref.ref[Lease] | None" = None

    @property
    def is_free(self) -> bool:
        return not self.lent and (self.local_lease is None or self.local_lease() is None)


class Lender:
    """A worker's slabs."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._slabs: dict[int, _Slab] = {}
        self._numbers = itertools.count()
        self._batch = 0
        self._taken: dict[int, _Slab] = {}  # for this batch, by address

    def take(self, size: int) -> Lease | None:
        """Room for ``size`` bytes in this batch, or None if it has to go through the socket."""
        if not self.enabled or size < MIN_BYTES:
            return None
        fitting = (s for s in self._slabs.values() if size <= len(s.mapping) <= 2 * size)
        slab = next((s for s in fitting if s.is_free), None) or self._create(size)
        if slab is None:
            return None
        lease = _lease(slab.mapping)
        slab.local_lease = weakref.ref(lease)
        slab.last_used = self._batch
        self._taken[slab.address] = slab
        return lease

    def _create(self, size: int) -> _Slab | None:
        unsent = sum(slab.unsent_fd is not None for slab in self._slabs.values())
        if len(self._slabs) >= MAX_SLABS or unsent >= wire.MAX_DESCRIPTORS:
            return None
        # Rounding up lets ragged batches share slabs. Pages that are never touched cost nothing.
        step = 1 << (size.bit_length() - 3)
        try:
            fd = memfd.create("loaderproof-slab", -(-size // step) * step)
        except OSError:
            return None
        try:
            mapping = memfd.map_file(fd)
        except OSError:
            os.close(fd)
            return None
        slab = _Slab(next(self._numbers), mapping, memfd.address_of(mapping), fd)
        self._slabs[slab.number] = slab
        return slab

    def lend(self, address: int) -> int | None:
        """Send the slab at ``address``, if this batch took one there. Gives its number."""
        slab = self._taken.get(address) if self.enabled else None
        if slab is None:
            return None
        slab.lent = True
        return slab.number

    def cancel_loans(self) -> None:
        for slab in self._taken.values():
            slab.lent = False

    def finish_batch(self) -> tuple[dict[int, int], list[int], list[int]]:
        """The descriptors of new slabs, for the caller to close; the lent slabs; the freed ones."""
        lent = [slab for slab in self._taken.values() if slab.lent]
        self._taken = {}
        new = {}
        for slab in lent:
            if slab.unsent_fd is not None:
                new[slab.number], slab.unsent_fd = slab.unsent_fd, None
        self._batch += 1
        stale = self._batch - _IDLE_BATCHES
        idle = [s.number for s in self._slabs.values() if s.last_used < stale and not s.lent]
        self._forget(idle)
        return new, [slab.number for slab in lent], idle

    def take_back(self, reusable: list[int], retired: list[int]) -> None:
        for number in reusable:
            self._slabs[number].lent = False
        self._forget(retired)

    def _forget(self, numbers: list[int]) -> None:
        for number in numbers:
            fd = self._slabs.pop(number).unsent_fd
            if fd is not None:
                os.close(fd)


class _Loan(weakref.ref[Any]):
    """A weak reference to a lease, which remembers the slab."""

    __slots__ = ("era", "number")
    era: object
    number: int


# Emptied at each fork, by a C function that can't swallow a Ctrl+C.
_current_era: dict[None, object] = {}
os.register_at_fork(before=_current_era.clear)


class Borrower:
    """The trainer's side of one worker's slabs."""

    def __init__(self) -> None:
        self._mappings: dict[int, mmap.mmap] = {}
        self._loans: dict[int, _Loan] = {}
        self._ended: collections.deque[_Loan] = collections.deque()

    @property
    def holds_too_many(self) -> bool:
        return len(self._loans) > MAX_LEASES

    def accept(self, result: wire.Result, mappings: list[mmap.mmap]) -> dict[int, Lease]:
        self._mappings.update(zip(result.new_slabs, mappings, strict=True))
        for number in result.dropped_slabs:
            self._mappings.pop(number, None)
        leases = {}
        for number in result.lent_slabs:
            leases[number] = _lease(self._mappings[number])
            # The callback is a C function for the same reason.
            loan = self._loans[number] = _Loan(leases[number], self._ended.append)
            loan.number = number
            loan.era = _current_era.setdefault(None, object())
        return leases

    def give_back(self) -> tuple[list[int], list[int]]:
        """The slabs whose leases have ended: those to reuse, and those to retire."""
        reusable, retired = [], []
        while self._ended:
            loan = self._ended.popleft()
            del self._loans[loan.number]
            if loan.era is _current_era.get(None):
                reusable.append(loan.number)
            else:
                retired.append(loan.number)
                del self._mappings[loan.number]
        return reusable, retired

    def release(self) -> None:
        """Unmap every slab now, or when its lease ends."""
        self._mappings.clear()
        self._loans.clear()
        self._ended.clear()
