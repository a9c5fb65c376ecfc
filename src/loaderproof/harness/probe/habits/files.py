"""Habits with locks and files, which a worker that is cut short leaves in a bad state."""

import contextlib
import fcntl
import multiprocessing
import os
import time
from collections.abc import Iterator
from typing import Any

from loaderproof.harness.effects import CACHE_BYTES, own_file
from loaderproof.harness.probe.habits.base import Habit, Setting


@contextlib.contextmanager
def file_meanwhile(folder: str, purpose: str, name: object) -> Iterator[None]:
    path = own_file(folder, purpose, name)
    try:
        path.touch()
        yield
    finally:
        path.unlink(missing_ok=True)


class SharedLock(Habit):
    """Fetches each sample under a lock that all workers share, and that no death releases."""

    name = "shared-lock"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.lock = multiprocessing.get_context(setting.start_method).Lock()

    @contextlib.contextmanager
    def around_sample(self, index: int, sample: dict[str, Any]) -> Iterator[None]:
        with self.lock, file_meanwhile(self.setting.folder, "holder", index):
            yield


class FileLock(Habit):
    """Polls for a lock on a file. The kernel releases that when its holder dies."""

    name = "file-lock"

    @contextlib.contextmanager
    def around_sample(self, index: int, sample: dict[str, Any]) -> Iterator[None]:
        with open(os.path.join(self.setting.folder, "lock"), "ab") as file:
            while True:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.02)
            yield


class CacheFile(Habit):
    """Writes each sample to a cache, in place."""

    name = "cache-file"

    @contextlib.contextmanager
    def around_sample(self, index: int, sample: dict[str, Any]) -> Iterator[None]:
        path, half = own_file(self.setting.folder, "cache", index), bytes(CACHE_BYTES // 2)
        try:
            with path.open("wb", buffering=0) as file:
                file.write(half)
                yield
                file.write(half)
        except Exception:
            path.unlink(missing_ok=True)
            raise


class TempFile(Habit):
    """Works in a temporary file, for each sample and each stream, which ``finally`` removes."""

    name = "temp-file"

    @contextlib.contextmanager
    def around_stream(self) -> Iterator[None]:
        with file_meanwhile(self.setting.folder, "temp", "a stream"):
            yield

    @contextlib.contextmanager
    def around_sample(self, index: int, sample: dict[str, Any]) -> Iterator[None]:
        with file_meanwhile(self.setting.folder, "temp", f"sample {index}"):
            yield
