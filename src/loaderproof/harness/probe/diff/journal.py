"""A file in which a program's processes note their side effects."""

import collections
import contextlib
import dataclasses
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from loaderproof.linux.procfs import ProcFS

Topic = Literal["fetched", "began", "ended", "worker state", "child's signals"]
_POLL_SECONDS = 0.005
_PATIENCE_SECONDS = 5  # less than the keeper's


class Note(NamedTuple):
    topic: Topic
    text: str
    pid: int


@dataclasses.dataclass(frozen=True)
class Journal:
    path: Path

    def note(self, topic: Topic, text: str) -> None:
        """One appending write, so that notes never mix."""
        with self.path.open("ab", buffering=0) as file:
            file.write(json.dumps([topic, text, os.getpid()]).encode() + b"\n")

    @contextlib.contextmanager
    def doing(self, work: str) -> Iterator[None]:
        self.note("began", work)
        try:
            yield
        finally:
            self.note("ended", work)

    def read(self, topic: Topic) -> list[Note]:
        notes = (Note(*json.loads(line)) for line in self.path.read_bytes().split(b"\n")[:-1])
        return [note for note in notes if note.topic == topic]

    def undone(self) -> list[Note]:
        ended = collections.Counter(note._replace(topic="began") for note in self.read("ended"))
        return list(collections.Counter(self.read("began")) - ended)

    def wait_for_beginning(self, work: str) -> None:
        _wait_until(lambda: any(note.text == work for note in self.read("began")))

    def wait_for_endings(self) -> None:
        """A loader may let its workers finish in the background."""
        _wait_until(lambda: not any(_is_at_work(note.pid) for note in self.undone()))


def _is_at_work(pid: int) -> bool:
    stat = ProcFS().stat(pid)
    return stat is not None and not stat.is_zombie


def _wait_until(condition: Callable[[], bool]) -> None:
    for _ in range(int(_PATIENCE_SECONDS / _POLL_SECONDS)):
        if condition():
            return
        time.sleep(_POLL_SECONDS)
