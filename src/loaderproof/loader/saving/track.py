"""An epoch's pass over a sampler, or over a stream in the trainer, with the marks to resume it by.

A mark records what there was before one step, and a checksum of what that step gave. There is one
for the epoch's start, and a recent one that has the source's own ``state_dict`` if there is any.
"""

import collections
import contextlib
import dataclasses
import itertools
import math
import pickle
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

from loaderproof.loader.saving import plain
from loaderproof.loader.saving.surroundings import Surroundings, thaw
from loaderproof.loader.worker.budget import Budget
from loaderproof.loader.worker.holders import is_stateful

_MARKS_SHARE = 0.01  # of the time
SEEKABLE: tuple[type, ...] = (type(iter(range(0))), type(iter([])))
_BUILT_IN = (types.GeneratorType, *SEEKABLE)

Mark = dict[str, Any]


def items_of(iterator: Any) -> Any:
    """``islice`` calls ``iter``, which would rewind a dataset that is its own iterator."""
    return iterator if type(iterator) in _BUILT_IN else map(next, itertools.repeat(iterator))


@dataclasses.dataclass(frozen=True)
class Course:
    """What a track runs over."""

    source: Any
    open: Callable[[], Iterator[Any]]
    size: int | None  # of a batch, or None if items are not gathered
    drop_last: bool = False
    collate: Callable[[Any], Any] | None = None  # a stream's
    uses_hooks: bool = True

    @property
    def name(self) -> str:
        return "stream" if self.collate else "sampler"


class Track:
    def __init__(self, course: Course, around: Surroundings) -> None:
        self._course, self._around = course, around
        self._size, self._collate = course.size, course.collate
        self._iterator: Any = None
        self.backlog: collections.deque[Any] = collections.deque()  # given before anything else
        self.steps = 0
        self.is_in_step = False  # still true after a Ctrl+C
        self._is_spent = False  # the iterator has ended, maybe in the middle of a batch
        self._last: Any = None  # indices
        self._failed: set[int] = set()  # the steps that raised
        self._last_digest: int | None = None
        self._start: Mark | None = None  # before the iterator was made
        self._first: Mark | None = None
        self._latest: Mark | None = None
        self._next_mark: float = 0
        self._budget = Budget(_MARKS_SHARE)

    def begin(self) -> None:
        # torch's BatchSampler calls ``iter`` on its sampler only when it is asked for a batch.
        if self._collate or not self._size:
            self._open_anew()

    def _open(self) -> Iterator[Any]:
        return self._course.open()

    def _open_anew(self) -> None:
        self._around.loaded.expire()
        self._around.search()
        self._start = self._start_mark()
        self._iterator = self._open()

    def __iter__(self) -> "Track":
        return self

    def __next__(self) -> Any:
        if self.backlog:
            return self.backlog.popleft()
        self.is_in_step = True
        try:
            item = self._step() if self.steps < self._next_mark else self._marked_step()
        except StopIteration:
            self.is_in_step = False
            raise
        except Exception:  # an error takes a batch's place
            self._failed.add(self.steps)
            self.steps, self.is_in_step, self._last = self.steps + 1, False, None
            raise
        self.steps, self.is_in_step = self.steps + 1, False
        return item

    def _step(self) -> Any:
        if self._is_spent:
            raise StopIteration
        if size := self._size:
            item = list(itertools.islice(items_of(self._iterator), size))
            if len(item) < size:
                self._is_spent = True
                if self._course.drop_last or not item:
                    raise StopIteration
        else:
            try:
                item = next(self._iterator)
            except StopIteration:
                self._is_spent = True
                raise
        if self._collate:
            return self._collate(item)
        self._last = item
        return item

    def _holders(self) -> list[Any]:
        """As in torchdata, a source that is its own iterator counts only as that."""
        source = self._course.source
        holders = [None if source is self._iterator else source, self._iterator]
        return [h if self._course.uses_hooks and is_stateful(h) else None for h in holders]

    def _hooks(self) -> bytes | None:
        if (holders := self._holders()) == [None, None]:
            return None
        return pickle.dumps([[] if h is None else [h.state_dict()] for h in holders])

    def _hooks_digest(self) -> int:
        return plain.digest(pickle.loads(hooks) if (hooks := self._hooks()) else None)

    def _mark(self) -> Mark:
        hooks = None
        with contextlib.suppress(Exception):  # it may have no state before it has begun
            hooks = self._hooks()
        around = self._around
        return {
            "step": self.steps,
            "random": around.read(),
            "epochs": around.epochs(),
            "hooks": hooks,
        }

    def _start_mark(self) -> Mark:
        return self._mark() | {"counters": self._around.counters()}

    def _marked_step(self) -> Any:
        if self._iterator is None:
            self._open_anew()
        if self._is_spent or (self._latest and not self._budget.is_due()):
            self._next_mark = self.steps + 1 + min(self.steps // 64, 16)
            return self._step()
        began, mark = time.monotonic(), self._mark()
        spent = time.monotonic() - began
        item = self._step()
        began = time.monotonic() - spent
        mark["digest"] = plain.digest(item)
        if self.steps:
            with contextlib.suppress(Exception):
                mark["hooks_after"] = self._hooks_digest()
            self._latest = mark
            self._budget.spend(began)
        else:
            self._first = mark | {"hooks": None}
            self._around.search()  # the source may have made generators just now
        if not self._collate and self._holders() == [None, None]:
            self._next_mark = math.inf  # the last indices are check enough
        return item

    def save(self) -> dict[str, Any]:
        now = self._around.read()

        def stored(mark: Mark | None, known: dict[str, bytes]) -> Mark | None:
            if mark is None:
                return None
            random = {name: s for name, s in mark["random"].items() if known.get(name) != s}
            hooks = mark["hooks"] and pickle.loads(mark["hooks"])
            return mark | {"random": thaw(random), "hooks": hooks}

        is_open = self._iterator is not None
        hooks = self._hooks() if is_open and not self.is_in_step else None
        return {
            "is_open": is_open,
            "steps": self.steps,
            "is_spent": self._is_spent and not self.is_in_step,
            "last": self._last_digest if self._last is None else plain.digest(self._last),
            "failed": sorted(self._failed),
            "hooks": hooks and pickle.loads(hooks),
            "start": stored(self._start if is_open else self._start_mark(), now),
            "first": stored(self._first, self._start["random"] if self._start else now),
            "latest": stored(self._latest, now),
        }
