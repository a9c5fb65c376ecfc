"""A habit of reading each sample from storage, where the ``storage/`` faults can reach it."""

import contextlib
import errno
import http.client
import os
from collections.abc import Iterator
from typing import Any

from loaderproof.harness.probe.habits.base import Habit, Setting

_PARTS, _RECORD_BYTES = 16, 64
_HTTP_SECONDS = 4


def _record(index: int) -> bytes:
    return str(index).encode().rjust(_RECORD_BYTES)


class StoredData(Habit):
    """Reads a record from one of sixteen files, over HTTP once a fault has begun to serve them.

    It is a careful reader: it asks again after a short read, and raises OSError for a cut record.
    """

    name = "stored-data"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        for part in range(_PARTS):
            with open(f"{setting.folder}/part-{part:02}", "wb") as file:
                file.writelines(map(_record, range(part, setting.samples, _PARTS)))

    def _fetch(self, name: str, offset: int) -> bytes:
        if not os.path.islink(link := f"{self.setting.folder}/server"):
            with open(f"{self.setting.folder}/{name}", "rb", buffering=0) as file:
                file.seek(offset)
                record = b""
                while piece := file.read(_RECORD_BYTES - len(record)):
                    record += piece
                return record
        address = os.readlink(link).removeprefix("http://")
        with contextlib.closing(http.client.HTTPConnection(address, timeout=_HTTP_SECONDS)) as line:
            line.request("GET", f"/{name}")
            with line.getresponse() as response:
                return response.read(1 << 24)[offset : offset + _RECORD_BYTES]

    @contextlib.contextmanager
    def around_sample(self, index: int, sample: dict[str, Any]) -> Iterator[None]:
        yield  # so that a fault which is placed in this sample finds its read still to come
        name = f"part-{index % _PARTS:02}"
        if self._fetch(name, index // _PARTS * _RECORD_BYTES) != _record(index):
            raise OSError(errno.EIO, f"record {index} is cut short", name)
