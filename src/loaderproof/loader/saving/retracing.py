"""Brings a track to where a saved one was.

It goes back to a mark, trusts that only if the step after it gives the same again, and runs on from
there. It tries the latest mark, and then the epoch's start.
"""

import contextlib
import itertools
import pickle
from collections.abc import Sequence
from typing import Any

from loaderproof.loader.saving import plain
from loaderproof.loader.saving.surroundings import freeze
from loaderproof.loader.saving.track import SEEKABLE, Mark, Track, items_of
from loaderproof.loader.worker.holders import numbers_of

Hooks = list[list[Any]]  # the source's state and its iterator's, each in a list that may be empty

_SPARE_STEPS = 16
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


class DiffersError(Exception):
    """The track has been moved as far as the saved one was, but holds other samples."""


class ResumableTrack(Track):
    # As they were before any attempt to resume, since one that fails changes them:
    _hooks_when_new: bytes | None = None
    _numbers_when_new: Sequence[dict[str, Any]] = ()
    _has_new_error = False

    def _reopen(self, hooks: Hooks | None) -> None:
        of_source, of_iterator = hooks or ([], [])
        self._iterator, self._is_spent, self._last = None, False, None
        self._around.loaded.expire()
        if of_source:
            self._around.loaded.load(self._course.source, *pickle.loads(pickle.dumps(of_source)))
        self._iterator = self._open()
        if of_iterator:
            self._iterator.load_state_dict(*pickle.loads(pickle.dumps(of_iterator)))

    def _load(self, hooks: Hooks, steps: int) -> None:
        """Take the source's word for it. Its hooks may set the global generators."""
        of_source, of_iterator = hooks
        self._iterator, self._is_spent, self._last = None, False, None
        if of_source:
            self._around.loaded.load(self._course.source, *of_source)
        with self._around.globals_kept():
            self._iterator = self._open()
        if of_iterator:
            self._iterator.load_state_dict(*of_iterator)
        self.steps = steps

    def _step_again(self) -> list[Any]:
        """Its item, unless it raises. An error that is new has killed the stream, or moved it."""
        self.steps += 1
        try:
            return [self._step()]
        except Exception as error:
            is_known = isinstance(error, StopIteration) or self.steps - 1 in self._failed
            self._has_new_error |= not is_known
            return []

    def _redo(self) -> int | None:
        """The next step's checksum."""
        items = self._step_again()
        with contextlib.suppress(Exception):
            return plain.digest(*items) if items else None
        return None

    def _run_to(self, steps: int) -> None:
        """Without making a batch of indices, or even the indices where the iterator can seek."""
        if self._collate:
            while self.steps < steps and not self._is_spent:
                self._step_again()
        elif (count := (steps - self.steps) * (self._size or 1)) > 0 and not self._is_spent:
            if type(self._iterator) in SEEKABLE:
                _, (sequence,), *position = self._iterator.__reduce__()
                self._iterator = iter(sequence)
                self._iterator.__setstate__(sum(filter(None, position)) + count)
            else:
                next(itertools.islice(items_of(self._iterator), count, count), None)
        self.steps = max(self.steps, steps)

    def _set_counters(self, mark: Mark) -> None:
        around = self._around
        saved = zip(around.parts, self._numbers_when_new, mark.get("counters", ()), strict=False)
        around.set_epochs(mark["epochs"])
        for part, when_new, counters in saved:
            numbers = {name: n for name, n in when_new.items() if name != "epoch"} | counters
            if numbers and (part is around.dataset) == bool(self._collate):
                vars(part).update(numbers)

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
        self._has_new_error = False
        checks = [(saved["steps"] - 1, saved["last"])]
        if saved["latest"]:
            checks.insert(0, (saved["latest"]["step"], saved["latest"]["digest"]))
        for step, digest in checks:
            if step >= self.steps and digest is not None:
                self._run_to(step)
                is_same &= self._redo() == digest
        self._run_to(saved["steps"])
        if saved["is_spent"] and not self._is_spent:
            self._redo()
            if self._collate and self._around.read_globals() != before:
                self._run_to(2 * self.steps + _SPARE_STEPS)  # the draws may have put its end off
            is_same &= self._is_spent
            self._is_spent, self.steps = True, saved["steps"]
        elif self._is_spent and not saved["is_spent"]:
            is_same = False
        if self._has_new_error and "failed" in saved:
            is_same = False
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
        self._last_digest, self._failed = saved["last"], set(saved.get("failed", ()))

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

    def _is_astray(self, saved: dict[str, Any], held: dict[str, bytes]) -> bool:
        """Whether draws from the global generators have led it to another place than was saved."""
        if (digest := self._hooks_digest()) == plain.digest(saved["hooks"]):
            return False
        if not self._from_latest(saved, held):
            return True
        if self._hooks_digest() == saved["latest"].get("hooks_after"):
            return True
        # This source describes one place in several ways, so see whether other draws matter.
        self._around.reseed_globals()
        self._catch_up(saved)
        return self._hooks_digest() != digest

    def resume(self, saved: dict[str, Any]) -> str:
        """Go to where the saved track was. Returns a warning, if there is cause for one."""
        self._numbers_when_new = list(map(numbers_of, self._around.parts))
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
            if self._from_latest(saved, held):
                is_same, used_globals = self._catch_up(saved)
                problem = "" if is_same or hooks else _explain_difference(used_globals)
                # Running on keeps what hooks leave out, so they are loaded only if it goes astray.
                is_astray = bool(hooks) and used_globals and self._is_astray(saved, held)
                needs_hooks = is_astray or not is_same
            else:
                problem = self._replay(saved, held, bool(hooks))
                needs_hooks = problem is _TRUSTED
            digest = self._hooks_digest() if hooks else None
        if problem is _DIFFERENT:
            raise DiffersError(problem.format(self._course.name))
        # Hooks that have just changed hold a global generator, and expect to restore it.
        if hooks and (needs_hooks or self._hooks_digest() != digest):
            self._load(hooks, saved["steps"])
        return problem.format(self._course.name)
