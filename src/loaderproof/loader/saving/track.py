"""An epoch's pass over a sampler, or over a stream in the trainer, which can be taken up again.

A mark records what there was before one step, and a checksum of what that step gave. To resume, a
track goes back to a mark, and trusts it only if the step gives the same again. It tries the latest
mark, which has the source's own ``state_dict`` if there is one, and then the epoch's start.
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
from loaderproof.loader.saving.surroundings import Surroundings, freeze, thaw
from loaderproof.loader.worker.budget import Budget
from loaderproof.loader.worker.holders import is_stateful

_MARKS_SHARE = 0.01  # of the time
_SEEKABLE: tuple[type, ...] = (type(iter(range(0))), type(iter([])))
_BUILT_IN = (types.GeneratorType, *_SEEKABLE)

Mark = dict[str, Any]
Hooks = list[list[Any]]  # the source's state and its iterator's, each in a list that may be empty

_SHARED_GENERATOR = (
    "The {0} draws from a global random generator as it goes, and so did the trainer, so it could "
    "not be replayed. If those draws choose the samples, some may repeat or be missing in this "
    "epoch. Give the {0} a generator of its own."
)
_TRUSTED = (
    "The {0} was given its state_dict, but that could not be verified, because it differs from run "
    "to run."
)
_DIFFERENT = (
    "The {0} gave something else when it was replayed, so samples could repeat or be missing. It "
    "is another {0}, or it has state or randomness that only a state_dict and load_state_dict of "
    "its own can save."
)


def _items_of(iterator: Any) -> Any:
    """``islice`` calls ``iter``, which would rewind a dataset that is its own iterator."""
    return iterator if type(iterator) in _BUILT_IN else map(next, itertools.repeat(iterator))


class DiffersError(Exception):
    """The track has been moved as far as the saved one was, but holds other samples."""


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

    def _open_anew(self) -> None:
        self._around.search()
        self._start = self._mark() | {"counters": self._around.counters()}
        self._iterator = self._course.open()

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
            self.steps, self.is_in_step, self._last = self.steps + 1, False, None
            raise
        self.steps, self.is_in_step = self.steps + 1, False
        return item

    def _step(self) -> Any:
        if self._is_spent:
            raise StopIteration
        if size := self._size:
            item = list(itertools.islice(_items_of(self._iterator), size))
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

        hooks = None if self.is_in_step or self._iterator is None else self._hooks()
        return {
            "steps": self.steps,
            "is_spent": self._is_spent and not self.is_in_step,
            "last": self._last_digest if self._last is None else plain.digest(self._last),
            "hooks": hooks and pickle.loads(hooks),
            "start": stored(self._start, now),
            "first": stored(self._first, self._start["random"] if self._start else now),
            "latest": stored(self._latest, now),
        }

    def _reopen(self, hooks: Hooks | None) -> None:
        of_source, of_iterator = hooks or ([], [])
        self._iterator, self._is_spent, self._last = None, False, None
        if of_source:
            self._course.source.load_state_dict(*pickle.loads(pickle.dumps(of_source)))
        self._iterator = self._course.open()
        if of_iterator:
            self._iterator.load_state_dict(*pickle.loads(pickle.dumps(of_iterator)))

    def load(self, hooks: Hooks, steps: int) -> None:
        """Take the source's word for it. Its hooks may set the global generators."""
        of_source, of_iterator = hooks
        self._iterator, self._is_spent, self._last = None, False, None
        if of_source:
            self._course.source.load_state_dict(*of_source)
        with self._around.globals_kept():
            self._iterator = self._course.open()
        if of_iterator:
            self._iterator.load_state_dict(*of_iterator)
        self.steps = steps

    def _redo(self) -> int | None:
        """The next step's checksum."""
        self.steps += 1
        try:
            return plain.digest(self._step())
        except Exception:
            return None

    def run_to(self, steps: int) -> None:
        """Without making a batch of indices, or even the indices where the iterator can seek."""
        if self._collate:
            while self.steps < steps and not self._is_spent:
                self.steps += 1
                with contextlib.suppress(Exception):
                    self._step()
        elif (count := (steps - self.steps) * (self._size or 1)) > 0 and not self._is_spent:
            if type(self._iterator) in _SEEKABLE:
                _, (sequence,), *position = self._iterator.__reduce__()
                self._iterator = iter(sequence)
                self._iterator.__setstate__(sum(filter(None, position)) + count)
            else:
                next(itertools.islice(_items_of(self._iterator), count, count), None)
        self.steps = max(self.steps, steps)

    def _go_back(self, mark: Mark, held: dict[str, bytes], hooks: Hooks | None) -> bool:
        around = self._around
        around.set_epochs(mark["epochs"])
        for part, counters in zip(around.parts, mark.get("counters", ()), strict=False):
            if counters and (part is around.dataset) == bool(self._collate):
                vars(part).update(counters)
        around.write(held | freeze(mark["random"]))
        self.steps = mark["step"]
        try:
            self._reopen(hooks)
        except Exception:
            if not hooks:
                raise
            return False
        return True

    def _repeats(self, mark: Mark) -> bool:
        self._around.set_epochs(mark["epochs"] if not mark["step"] else [])
        self._around.write(freeze(mark["random"]))
        return mark["digest"] in (self._redo(), None)  # another rank's mark has none

    def _catch_up(self, saved: dict[str, Any]) -> tuple[bool, bool]:
        """Whether it came out the same, and whether it drew from a global generator."""
        before, is_same = self._around.read_globals(), True
        checks = [(saved["steps"] - 1, saved["last"])]
        if saved["latest"]:
            checks.insert(0, (saved["latest"]["step"], saved["latest"]["digest"]))
        for step, digest in checks:
            if step >= self.steps and digest is not None:
                self.run_to(step)
                is_same &= self._redo() == digest
        self.run_to(saved["steps"])
        if saved["is_spent"] and not self._is_spent:
            with contextlib.suppress(Exception):
                self._step()
            is_same &= self._is_spent
            self._is_spent = True
        return is_same, self._around.read_globals() != before

    def _from_latest(self, saved: dict[str, Any], held: dict[str, bytes]) -> bool | None:
        """None if that mark is no good. Otherwise whether the saved hooks should follow."""
        mark, before = saved["latest"], None
        if mark and mark["hooks"] and self._go_back(mark, held, mark["hooks"]):
            self._around.write(freeze(mark["random"]))
            before = self._around.read_globals()
        if before is None or not self._repeats(mark):
            return None
        is_same, _ = self._catch_up(saved)
        return not is_same or self._around.read_globals() != before

    def _from_start(self, saved: dict[str, Any], held: dict[str, bytes], new: Mark) -> bool:
        if not (start := saved["start"]):
            return False
        # What a source says between epochs may be the last one's end, so also try a new one's.
        for hooks in [start["hooks"], *([pickle.loads(new["hooks"])] if new["hooks"] else [])]:
            first = saved["first"]
            if self._go_back(start, held, hooks) and (not first or self._repeats(first)):
                return True
        return False

    def _trust(self, saved: dict[str, Any]) -> None:
        """There is no mark: the track had not been opened, or torchdata stored it."""
        if saved["hooks"]:
            self.load(saved["hooks"], saved["steps"])
        elif saved["steps"] or self._collate:
            self._open_anew()
            self.run_to(saved["steps"])
        self._is_spent |= saved["is_spent"]

    def resume(self, saved: dict[str, Any]) -> str:
        """Go to where the saved track was. Returns a warning, if there is cause for one."""
        around, name = self._around, self._course.name
        held, new, problem = around.read_held(), self._mark(), ""
        # At its end a source may have reset itself for the next epoch, or may not.
        hooks = None if saved["is_spent"] else saved["hooks"]
        for key in ("start", "first", "latest"):
            if mark := saved[key]:
                frozen = mark["hooks"] and pickle.dumps(mark["hooks"])
                known = self._start["random"] if key == "first" and self._start else held
                mark = mark | {"random": known | freeze(mark["random"]), "hooks": frozen}
                setattr(self, f"_{key}", mark)
        self._last_digest = saved["last"]
        if not (saved["start"] or saved["latest"]):
            self._trust(saved)
            return ""
        with around.globals_kept():
            if hooks and not (saved["steps"] and (saved["first"] or saved["latest"])):
                needs_hooks: bool | None = True  # there is nothing to check them against
            elif (needs_hooks := self._from_latest(saved, held)) is not None:
                pass
            elif self._from_start(saved, held, new):
                is_same, used_globals = self._catch_up(saved)
                problem = "" if is_same else _SHARED_GENERATOR if used_globals else _DIFFERENT
            elif hooks:
                needs_hooks, problem = True, _TRUSTED
            else:
                if self._iterator is None:
                    self._reopen(None)
                self._catch_up(saved)
                problem = _DIFFERENT
        if needs_hooks and hooks:
            self.load(hooks, saved["steps"])
        elif hooks and hooks[1] and not saved["latest"]:  # it may set a global generator
            self._iterator.load_state_dict(*hooks[1])
        if problem is _DIFFERENT:
            raise DiffersError(problem.format(name))
        return problem.format(name)
