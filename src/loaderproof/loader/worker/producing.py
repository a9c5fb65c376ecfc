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
    """Not StopIteration, which the user's code may also raise by mistake."""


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
        self.passes_on_stop = False  # send a StopIteration as it is, and not as a RuntimeError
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
            if os.getpid() != self._pid:  # the sys.exit() of a process that the dataset forked
                raise
            return self.failure(error)

    def capture(self, error: BaseException) -> exceptions.Captured:
        place = f"in DataLoader worker {self._worker_id}{exceptions.describe_sample(error)}"
        return exceptions.Captured.of(error, place, may_stop=self.passes_on_stop)

    def failure(self, error: BaseException) -> Product:
        self.lender.cancel_loans()
        self._content = self.capture(error)
        parcel, _ = self._pack(self._content, False)
        return Product(messages.ERROR, parcel, zlib.crc32(type(error).__name__.encode()))

    def remake(self, fetch: Callable[..., Any], *arguments: Any) -> Product:
        """Make a batch that was delivered before, only for its checksum. Nothing is sent."""
        try:
            return self.produce(fetch, *arguments, digest=True)
        finally:
            self.lender.cancel_loans()
            self.drop_batch()

    def repack_without_slabs(self) -> Region:
        self.lender.enabled = False
        return self._pack(self._content, False)[0]

    def drop_batch(self) -> None:
        """Drop the reference to the last batch, so that its slabs can be reused."""
        self._content = None
