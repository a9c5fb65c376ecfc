"""Counts the failures that ``retry_on`` names, and waits before the next try."""

import collections
import random
import time
from collections.abc import Callable, Hashable
from typing import Any

from loaderproof.loader.transport import exceptions
from loaderproof.loader.transport.messages import Notice
from loaderproof.loader.transport.status_page import DISMISSED, PAUSES, Dismissed
from loaderproof.options import Options

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.25, 30.0
_MAX_DOUBLINGS = 16
_SLICE_SECONDS = 0.02
# A stream is read again from an earlier point, and could fail in a new place every time.
_PLACES_OF_A_STREAM = 4
_jitter = random.SystemRandom()  # which has no state to disturb, and differs between ranks


class StartOver(Dismissed):
    """Unwinds a worker whose work only a new process can try again."""

    def __init__(self, place: Hashable, failure: str) -> None:
        super().__init__()
        self.place, self.failure = place, failure


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {exceptions.describe_value(error, str)}"


class Tries:
    def __init__(self, options: Options, status: Any, tell: Callable[[Notice], None]) -> None:
        self.kinds: tuple[type[Exception], ...] = options.error_classes
        self.tell = tell
        self.failures: collections.Counter[Hashable] = collections.Counter()  # by place
        self._retries, self._status = options.max_retries, status

    def covers(self, error: BaseException) -> bool:
        return isinstance(error, self.kinds) and not isinstance(error, StopIteration)

    def is_left(self, place: Hashable) -> bool:
        """Whether a failure in this place would be followed by another try."""
        return self.failures[place] < self._retries

    def wait(self, error: BaseException, place: Hashable, where: str) -> bool:
        """Count a failure, and wait for the next try. If none is left, note that on the error."""
        self.failures[place] += 1
        count = self.failures[place]
        if count > self._retries:
            _note_count(error, count, where)
            return False
        longest = _FIRST_WAIT_SECONDS * 2 ** min(count - 1, _MAX_DOUBLINGS)
        seconds = min(longest, _LONGEST_WAIT_SECONDS) * _jitter.uniform(0.5, 1)
        plan = f"Trying again in {seconds:.2f} s (retry {count} of {self._retries})."
        self.tell(Notice(f"raised {describe_error(error)} {where}. {plan}", is_retry=True))
        self._pause(seconds)
        return True

    def wait_for_stream(self, error: BaseException, place: Hashable, where: str) -> bool:
        """As ``wait``, with a bound on all failures since the stream last gave a batch."""
        if (total := self.failures.total()) >= _PLACES_OF_A_STREAM * (self._retries + 1):
            _note_count(error, total + 1, where)
            return False
        return self.wait(error, place, where)

    def start_over(self, error: BaseException, place: Hashable, where: str) -> None:
        """In a worker. It returns only if the error is to be passed on."""
        if self.covers(error) and self.wait_for_stream(error, place, where):
            raise StartOver(place, f"raised {describe_error(error)} {where}") from None

    def _pause(self, seconds: float) -> None:
        status, end = self._status, time.monotonic() + seconds
        status[PAUSES] += 1
        try:
            while (left := end - time.monotonic()) > 0 and not status[DISMISSED]:
                time.sleep(min(left, _SLICE_SECONDS))
        finally:
            status[PAUSES] += 1
        if status[DISMISSED]:
            raise Dismissed


def _note_count(error: BaseException, count: int, where: str) -> None:
    attributes, note = vars(error), f"The DataLoader gave up after {count} tries, {where}."
    attributes["sample_tries"] = count
    if note not in (notes := attributes.get("__notes__", [])):  # add_note needs Python 3.11
        attributes["__notes__"] = [*notes, note]
