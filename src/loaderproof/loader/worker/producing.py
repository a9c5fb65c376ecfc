"""Turns a fetch into what the worker sends: a batch, an error, or the end of a stream."""

import functools
import os
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from loaderproof.loader.transport import exceptions, messages, slabs
from loaderproof.loader.transport.messages import Region
from loaderproof.loader.transport.packing import Packer
from loaderproof.loader.transport.status_page import Dismissed
from loaderproof.loader.worker.collating import Collator


class EndOfStream(Exception):  # noqa: N818
    """Ours, so that no StopIteration of the dataset's or the collate function's passes for it."""


class Product(NamedTuple):
    kind: int
    parcel: Region
    digest: int  # 0 unless it was asked for


END = Product(messages.END, b"", 1)


class Producer:
    def __init__(self, worker_id: int, use_slabs: bool) -> None:
        self.lender = slabs.Lender(use_slabs)
        packer = Packer(self.lender)
        self._pack = functools.partial(packer.pack, Collator(self.lender, packer).outline)
        self._worker_id = worker_id
        self.passes_on_stop = False  # StopIteration, instead of making an error of it
        self._pid = os.getpid()
        self._content: Any = None

    def produce(self, fetch: Callable[..., Any], *arguments: Any, digest: bool = False) -> Product:
        try:
            self._content = fetch(*arguments)
            # The named tuple's own constructor is Python code, and this runs for every batch.
            return tuple.__new__(Product, (messages.BATCH, *self._pack(self._content, digest)))
        except EndOfStream:
            return END
        except Dismissed:
            raise
        except BaseException as error:
            if os.getpid() != self._pid:  # the sys.exit() of a helper that the dataset forked
                raise
            return self.failure(error)

    def failure(self, error: BaseException) -> Product:
        self.lender.cancel_loans()
        place = f"in DataLoader worker {self._worker_id}{exceptions.describe_sample(error)}"
        self._content = exceptions.Captured.of(error, place, may_stop=self.passes_on_stop)
        parcel, _ = self._pack(self._content, False)
        return Product(messages.ERROR, parcel, zlib.crc32(type(error).__name__.encode()))

    def rehearse(self, fetch: Callable[..., Any], *arguments: Any) -> Product:
        """Produce what has been delivered before, only to compare it."""
        try:
            return self.produce(fetch, *arguments, digest=True)
        finally:
            self.lender.cancel_loans()
            self.let_go()

    def repack_without_slabs(self) -> Region:
        self.lender.enabled = False
        return self._pack(self._content, False)[0]

    def let_go(self) -> None:
        """Of the last batch, whose slabs can't be reused until then."""
        self._content = None
