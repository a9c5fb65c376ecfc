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


def _explain_difference(used_globals: bool) -> str:
    return _SHARED_GENERATOR if used_globals else _DIFFERENT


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
        self._hooks_when_new: bytes | None = None  # before any attempt to resume
        self._next_mark: float = 0
        self._budget = Budget(_MARKS_SHARE)

    def begin(self) -> None:
        # torch's BatchSampler calls ``iter`` on its sampler only when it is asked for a batch.
        if self._collate or not self._size:
            self._open_anew()

    def _open_anew(self) -> None:
        self._around.search()
        self._start = self._start_mark()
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
            "hooks": hooks and pickle.loads(hooks),
            "start": stored(self._start if is_open else self._start_mark(), now),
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

    def _load(self, hooks: Hooks, steps: int) -> None:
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

    def _run_to(self, steps: int) -> None:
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

    def _set_counters(self, mark: Mark) -> None:
        around = self._around
        around.set_epochs(mark["epochs"])
        for part, counters in zip(around.parts, mark.get("counters", ()), strict=False):
            if counters and (part is around.dataset) == bool(self._collate):
                vars(part).update(counters)

    def _go_back(self, mark: Mark, held: dict[str, bytes], hooks: Hooks | None) -> bool:
        self._set_counters(mark)
        self._around.write(held | freeze(mark["random"]))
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
                self._run_to(step)
                is_same &= self._redo() == digest
        self._run_to(saved["steps"])
        if saved["is_spent"] and not self._is_spent:
            with contextlib.suppress(Exception):
                self._step()
            is_same &= self._is_spent
            self._is_spent = True
        return is_same, self._around.read_globals() != before

    def _from_latest(self, saved: dict[str, Any], held: dict[str, bytes]) -> bool:
        mark = saved["latest"]
        has_hooks = bool(mark and mark["hooks"])
        return has_hooks and self._go_back(mark, held, mark["hooks"]) and self._repeats(mark)

    def _from_start(self, saved: dict[str, Any], held: dict[str, bytes]) -> bool:
        if not (start := saved["start"]):
            return False
        # What a source says between epochs may be the last one's end, so also try a new one's.
        of_new = pickle.loads(self._hooks_when_new) if self._hooks_when_new else None
        for hooks in [start["hooks"], *([of_new] if start["hooks"] or of_new else [])]:
            first = saved["first"]
            if self._go_back(start, held, hooks) and (not first or self._repeats(first)):
                return True
        return False

    def _trust(self, saved: dict[str, Any]) -> None:
        """There is nothing to check: no step had been taken, or torchdata stored it."""
        if saved["hooks"]:
            self._load(saved["hooks"], saved["steps"])
        else:
            self._open_anew()
            self._run_to(saved["steps"])
        self._is_spent |= saved["is_spent"]

    def _adopt_marks(self, saved: dict[str, Any], held: dict[str, bytes]) -> None:
        def adopt(mark: Mark | None, known: dict[str, bytes]) -> Mark | None:
            if mark is None:
                return None
            hooks = mark["hooks"] and pickle.dumps(mark["hooks"])
            return mark | {"random": known | freeze(mark["random"]), "hooks": hooks}

        self._start, self._latest = adopt(saved["start"], held), adopt(saved["latest"], held)
        self._first = adopt(saved["first"], self._start["random"] if self._start else held)
        self._last_digest = saved["last"]

    def _replay(self, saved: dict[str, Any], held: dict[str, bytes], has_hooks: bool) -> str:
        """For a track whose latest mark is no good. Returns the problem, if there is one."""
        if self._from_start(saved, held):
            is_same, used_globals = self._catch_up(saved)
            return "" if is_same else _explain_difference(used_globals)
        if has_hooks:
            return _TRUSTED
        self._reopen(None)
        self.steps = 0
        self._catch_up(saved)
        return _DIFFERENT

    def _is_at(self, saved: dict[str, Any]) -> bool:
        own = self._hooks()
        is_same = own is not None and plain.digest(pickle.loads(own)) == plain.digest(
            saved["hooks"]
        )
        return is_same and (bool(self._collate) or plain.digest(self._last) == saved["last"])

    def resume(self, saved: dict[str, Any]) -> str:
        """Go to where the saved track was. Returns a warning, if there is cause for one."""
        if not saved["is_open"]:
            self._set_counters(saved["start"])
            for state in (saved["start"]["hooks"] or [[]])[0]:
                self._course.source.load_state_dict(state)
            return ""
        held = self._around.read_held()
        self._adopt_marks(saved, held)
        # At its end a source may have reset itself for the next epoch, or may not.
        hooks = None if saved["is_spent"] else saved["hooks"]
        if not (saved["start"] or saved["latest"]) or (hooks and not saved["steps"]):
            self._trust(saved)
            return ""
        with self._around.globals_kept():
            self._hooks_when_new = self._mark()["hooks"]
            if by_hooks := self._from_latest(saved, held):
                is_same, used_globals = self._catch_up(saved)
                problem = "" if is_same or hooks else _explain_difference(used_globals)
            else:
                problem = self._replay(saved, held, bool(hooks))
            # A replay keeps what hooks leave out, so they are loaded only if it went another way.
            needs_hooks = bool(hooks) and by_hooks and not self._is_at(saved)
        if problem is _DIFFERENT:
            raise DiffersError(problem.format(self._course.name))
        if hooks and (needs_hooks or problem is _TRUSTED):
            self._load(hooks, saved["steps"])
        elif hooks and hooks[1] and self._collate and (by_hooks or not saved["latest"]):
            self._iterator.load_state_dict(*hooks[1])  # as in torchdata, it may set a generator
        return problem.format(self._course.name)
