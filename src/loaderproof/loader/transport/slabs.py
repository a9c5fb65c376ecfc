"""Reused shared memory for large buffers: one slab holds one buffer at a time.

Ownership: a worker makes a slab, fills it and *lends* it with a result. The trainer takes a *lease*
on it, which every tensor or array over that memory keeps alive. When the lease dies the slab is
marked free, in its last byte, and only then may the worker write to it again. A slab that was
leased when either side forked is retired instead, since the child may still read it.

The mark is not sent with an order, because the worker would read that one batch too late and need
a slab more.

Nothing here ever waits for a slab. When there is none, data travels through the socket; when the
trainer holds too many, it gets copies.
"""

import contextlib
import ctypes
import functools
import itertools
import mmap
import os
import weakref
from collections.abc import Callable
from typing import Any

from loaderproof.linux import memfd
from loaderproof.loader.transport import messages
from loaderproof.loader.transport.channel import MAX_DESCRIPTORS

MIN_BYTES = 64 * 1024  # below this a copy through the socket is cheaper
MAX_SLABS = 256  # for each worker
MAX_LEASES = MAX_SLABS // 2
_IDLE_BATCHES = 32  # a slab that goes unused for so long is freed
_RECENT_BATCHES = 4  # an idle worker keeps the pages of their slabs
_BATCHES_PER_SWEEP = 4
_FREE, _LENT, _RETIRED = range(3)  # a page that has been given back reads as free

Lease = ctypes.Array[ctypes.c_char]

# An era is the time between two forks. This maps the present one to the mark for a lease that began
# in it. It is emptied by a C function, which can't swallow a Ctrl+C.
_eras: dict[object, int] = {}
os.register_at_fork(before=_eras.clear, after_in_parent=_eras.clear, after_in_child=_eras.clear)


def _present_era() -> object:
    era = next(iter(_eras), None)
    if era is None:
        _eras[era := object()] = _FREE
    return era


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
        self.has_pages = False
        self.views: dict[object, Any] = {}  # for ``reserve``'s caller, and freed with the slab
        # A collate function may keep what it built, so the worker holds leases too.
        self.local_lease: Any = type(None)
        self.is_seen_by_fork = False

    @property
    def is_retired(self) -> bool:
        mark = self.mapping[-1]
        return mark == _RETIRED or (mark == _FREE and self.is_seen_by_fork)


class Lender:
    """A worker's slabs. Only one thread of one process may use it."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._slabs: list[Slab] = []
        self._numbers = itertools.count()
        self._batch = 0
        self._taken: dict[int, Slab] = {}  # for this batch, by address
        self._dropped: list[int] = []  # of which the trainer has not been told
        self.has_slabs = False  # stays true once it has made one

    def reserve(self, size: int) -> Slab | None:
        """Room for ``size`` bytes that go with this batch, or None if they must take the socket."""
        if size < MIN_BYTES or not self.enabled:
            return None
        if slab := self._find(size) or self._create(size):
            if not slab.has_pages:
                memfd.populate(slab.mapping, size)
                slab.has_pages = True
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
                if slab.local_lease() is None and not slab.is_seen_by_fork:
                    return slab
        return None

    def _create(self, size: int) -> Slab | None:
        unsent = sum(slab.unsent_fd is not None for slab in self._slabs)
        if len(self._slabs) >= MAX_SLABS or unsent >= MAX_DESCRIPTORS:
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
        self._slabs.append(Slab(next(self._numbers), mapping, fd))
        self.has_slabs = True
        return self._slabs[-1]

    def lend(self, address: int) -> Slab | None:
        """Mark the slab at ``address`` as going with this batch, if this batch took it."""
        slab = self._taken.get(address)
        if slab is None or not self.enabled:
            return None
        slab.mapping[-1] = _LENT
        return slab

    def cancel_loans(self) -> None:
        for slab in self._taken.values():
            slab.mapping[-1] = _FREE

    def note_fork(self) -> None:
        """Before a fork of the worker: the child may read any slab that the worker still holds."""
        for slab in self._slabs:
            slab.is_seen_by_fork |= slab.local_lease() is not None

    def finish_batch(self) -> tuple[messages.SlabNews | None, list[int]]:
        """What the trainer must know, and the descriptors of new slabs, for the caller to close."""
        if not self.has_slabs:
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
        if not self._batch % _BATCHES_PER_SWEEP:
            self._sweep()
        dropped, self._dropped = self._dropped, []
        return (new, lent, dropped), descriptors

    def _sweep(self) -> None:
        stale, kept = self._batch - _IDLE_BATCHES, []
        for slab in self._slabs:
            if slab.is_retired or (slab.last_used < stale and slab.mapping[-1] == _FREE):
                self._dropped.append(slab.number)
                if slab.unsent_fd is not None:
                    os.close(slab.unsent_fd)
            else:
                kept.append(slab)
        self._slabs = kept

    def release_spares(self) -> bool:
        """Give the memory of spare slabs back, between batches. True if more may become spare.

        The trainer may be far from the loader's code, and so can't be asked to unmap anything.
        """
        for slab in self._slabs:
            is_unused = slab.mapping[-1] == _FREE and slab.local_lease() is None
            is_spare = is_unused and slab.last_used < self._batch - _RECENT_BATCHES
            if is_spare and slab.has_pages and not slab.is_seen_by_fork:
                slab.has_pages = False
                with contextlib.suppress(OSError):
                    slab.mapping.madvise(mmap.MADV_REMOVE)
        self._sweep()
        return any(slab.mapping[-1] == _LENT for slab in self._slabs)


class Borrower:
    """The trainer's side of one worker's slabs."""

    def __init__(self) -> None:
        self._mappings: dict[int, mmap.mmap] = {}
        self._loans: dict[int, weakref.ref[Lease]] = {}

    @property
    def holds_too_many(self) -> bool:
        loans = self._loans.values()
        return len(loans) > MAX_LEASES and sum(loan() is not None for loan in loans) > MAX_LEASES

    def accept(self, news: messages.SlabNews, mappings: list[mmap.mmap]) -> dict[int, Lease]:
        new, lent, dropped = news
        if new:
            self._mappings.update(zip(new, mappings, strict=True))
        for number in dropped:
            self._mappings.pop(number, None)
            self._loans.pop(number, None)
        leases = {}
        for number in lent:
            mapping = self._mappings[number]
            lease = leases[number] = _lease_type(len(mapping) - 1).from_buffer(mapping)
            self._loans[number] = weakref.ref(lease, self._end_of_lease(number, mapping))
        return leases

    def _end_of_lease(self, number: int, mapping: mmap.mmap) -> Callable[[Any], object]:
        """A callback that marks the slab free or, if there has been a fork, retires and unmaps it.

        Python would discard a Ctrl+C that came inside a callback's bytecode. So this one has none:
        it takes one step of lazy iterators, which look at the era only then.
        """
        era = (_present_era(),)
        mark = map(mapping.__setitem__, (-1,), map(_eras.get, era, (_RETIRED,)))
        unmap = map(self._mappings.pop, (number,), itertools.filterfalse(_eras.__contains__, era))
        return functools.partial(next, zip(mark, unmap))  # noqa: B905

    def release(self) -> None:
        """Unmap every slab now, or when its lease ends."""
        self._loans.clear()
        self._mappings.clear()
