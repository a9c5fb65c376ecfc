"""A habit of raising an error that is hard to carry to another process."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from loaderproof.harness.probe.habits.base import Habit
from loaderproof.model.events import Fault


class InvalidRecordError(Exception):
    """It has a constructor of its own, holds a lock, and holds errors that point back at it."""

    def __init__(self, message: str, *, parts: list["InvalidRecordError"]) -> None:
        super().__init__(message)
        self.lock, self.parts = threading.Lock(), parts
        self.parent: Exception | None = None
        for part in parts:
            part.parent = self


class OddError(Habit):
    """Raises that error, with a cause, three quarters of the way through the dataset."""

    name = "odd-error"

    @contextlib.contextmanager
    def around_sample(self, index: int, sample: dict[str, Any]) -> Iterator[None]:
        if index == self.setting.samples * 3 // 4:
            message = f"record {index} fits no schema"
            self.setting.tell(Fault("a sample raises an odd error", message=message))
            parts = [InvalidRecordError(f"it is not of kind {n}", parts=[]) for n in range(3)]
            raise InvalidRecordError(message, parts=parts) from parts[0]
        yield
