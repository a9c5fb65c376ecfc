"""Reused shared memory for large buffers: one slab holds one buffer at a time.

Ownership: a worker makes a slab, fills it and *lends* it with a result. The trainer takes a *lease*
on it, which every tensor or array over that memory keeps alive. Once the lease has died the trainer
marks the slab free, in its last byte, and only then may the worker write to it again. A slab that
was leased when the trainer forked is retired instead, since the child may still read it.

The mark is not sent with an order, because the worker would read that one batch too late and need
a slab more. Nor does the lease's callback set it, because that runs in the trainer's forks too.

Nothing here ever waits for a slab. When there is none, data travels through the socket; when the
trainer holds too many, it gets copies.
"""

import collections
import ctypes
import functools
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
_BATCHES_PER_SWEEP = 4
_FREE, _LENT, _RETIRED = range(3)

Lease = ctypes.Array[ctypes.c_char]


@functools.lru_cache(maxsize=MAX_SLABS)
def _lease_type(size: int) -> type[Lease]:
    # Views of a ctypes array keep the array itself alive, which those of a memoryview don't.
    return ctypes.c_char * size


class Slab:
    def __init__(self, number: int, mapping: mmap.mmap, fd: int) -> None:
        self.number = number
        self.mapping = mapping
        self.room = len(mapping) - 1
        self.address = memfd.address_of(mapping)
        self.unsent_fd: int | None = fd
        self.last_used = 0
        self.views: dict[object, Any] = {}  # for ``reserve``'s caller, and freed with the slab
        # A collate function may keep what it built, so the worker holds leases too.
        self.local_lease: Any = type(None)


class Lender:
    """A worker's slabs."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._slabs: list[Slab] = []
        self._numbers = itertools.count()
        self._batch = 0
        self._taken: dict[int, Slab] = {}  # for this batch, by address

    def reserve(self, size: int) -> Slab | None:
        """Room for ``size`` bytes that go with this batch, or None if they must take the socket."""
        if size < MIN_BYTES or not self.enabled:
            return None
        if slab := self._find(size) or self._create(size):
            slab.mapping[-1], slab.last_used = _LENT, self._batch
            self._taken[slab.address] = slab
        return slab

    def take(self, size: int) -> Lease | None:
        """As ``reserve``, for bytes that go with this batch only if ``lend`` says so."""
        if (slab := self.reserve(size)) is None:
            return None
        lease = _lease_type(slab.room).from_buffer(slab.mapping)
        slab.mapping[-1], slab.local_lease = _FREE, weakref.ref(lease)
        return lease

    def _find(self, size: int) -> Slab | None:
        most = 2 * size
        for slab in self._slabs:  # the oldest first, so that any which are not needed go idle
            if slab.mapping[-1] == _FREE and size <= slab.room <= most:  # noqa: SIM102
                if slab.local_lease() is None:
                    return slab
        return None

    def _create(self, size: int) -> Slab | None:
        unsent = sum(slab.unsent_fd is not None for slab in self._slabs)
        if len(self._slabs) >= MAX_SLABS or unsent >= wire.MAX_DESCRIPTORS:
            return None
        # Rounding up lets ragged batches share slabs. Pages that are never touched cost nothing.
        step = 1 << (size.bit_length() - 3)
        try:
            fd = memfd.create("loaderproof-slab", -(-size // step) * step + 1)
        except OSError:
            return None
        try:
            mapping = memfd.map_file(fd)
        except OSError:
            os.close(fd)
            return None
        memfd.populate(mapping, size)
        self._slabs.append(Slab(next(self._numbers), mapping, fd))
        return self._slabs[-1]

    def lend(self, address: int) -> Slab | None:
        """Send the slab at ``address``, if this batch took one there."""
        slab = self._taken.get(address)
        if slab is None or not self.enabled:
            return None
        slab.mapping[-1] = _LENT
        return slab

    def cancel_loans(self) -> None:
        for slab in self._taken.values():
            slab.mapping[-1] = _FREE

    def finish_batch(self) -> tuple[wire.SlabNews | None, list[int]]:
        """What the trainer must know, and the descriptors of new slabs, for the caller to close."""
        if not self._slabs:
            return None, []
        new, lent, descriptors = [], [], []
        for slab in self._taken.values():
            if slab.mapping[-1] == _LENT:
                lent.append(slab.number)
                if slab.unsent_fd is not None:
                    new.append(slab.number)
                    descriptors.append(slab.unsent_fd)
                    slab.unsent_fd = None
        self._taken.clear()
        self._batch += 1
        return (new, lent, [] if self._batch % _BATCHES_PER_SWEEP else self._sweep()), descriptors

    def _sweep(self) -> list[int]:
        stale, kept, dropped = self._batch - _IDLE_BATCHES, [], []
        for slab in self._slabs:
            mark = slab.mapping[-1]
            if mark == _LENT or (mark == _FREE and slab.last_used >= stale):
                kept.append(slab)
                continue
            dropped.append(slab.number)
            if slab.unsent_fd is not None:
                os.close(slab.unsent_fd)
        self._slabs = kept
        return dropped


class _Loan(weakref.ref[Any]):
    """A weak reference to a lease, which remembers the slab."""

    __slots__ = ("borrower", "era", "number")
    borrower: "Borrower"
    era: object
    number: int


# Emptied at each fork, by a C function that can't swallow a Ctrl+C.
_current_era: dict[None, object] = {}
os.register_at_fork(before=_current_era.clear)

Returns = collections.deque[_Loan]  # the loans whose leases have died


def give_back(returns: Returns) -> None:
    while returns:
        loan = returns.popleft()
        loan.borrower.end(loan)


class Borrower:
    """The trainer's side of one worker's slabs."""

    def __init__(self, returns: Returns) -> None:
        self._mappings: dict[int, mmap.mmap] = {}
        self._loans: dict[int, _Loan] = {}
        self._on_death = returns.append  # a C function, for the same reason

    @property
    def holds_too_many(self) -> bool:
        return len(self._loans) > MAX_LEASES

    def accept(self, news: wire.SlabNews, mappings: list[mmap.mmap]) -> dict[int, Lease]:
        new, lent, dropped = news
        if new:
            self._mappings.update(zip(new, mappings, strict=True))
        for number in dropped:
            self._mappings.pop(number, None)
        leases, era = {}, _current_era.setdefault(None, object())
        for number in lent:
            mapping = self._mappings[number]
            lease = leases[number] = _lease_type(len(mapping) - 1).from_buffer(mapping)
            loan = _Loan(lease, self._on_death)
            loan.borrower, loan.era, loan.number = self, era, number
            self._loans[number] = loan
        return leases

    def end(self, loan: _Loan) -> None:
        if self._loans.pop(loan.number, None) is None:
            return  # it has been released
        if loan.era is _current_era.get(None):
            self._mappings[loan.number][-1] = _FREE
        else:
            self._mappings.pop(loan.number)[-1] = _RETIRED

    def release(self) -> None:
        """Unmap every slab now, or when its lease ends."""
        self._loans.clear()
        self._mappings.clear()
