"""A stream in the trainer that rides out the errors that ``retry_on`` names.

A generator dies with its error, and there is no fresh process to start another in. So the dataset's
attributes are set back, and the track runs up to its place again: from its latest mark, or from
where it set out. It goes on only if every batch on the way has the checksum that it had.
"""

import copy
import pickle
from collections.abc import Iterator
from typing import Any, NoReturn

from loaderproof.loader.compat import workers as compat
from loaderproof.loader.job import Job
from loaderproof.loader.saving.attributes import Attributes
from loaderproof.loader.saving.journal import RAISED, UNKNOWN, Journal
from loaderproof.loader.saving.retracing import DiffersError, ResumableTrack
from loaderproof.loader.saving.surroundings import Frozen, Surroundings
from loaderproof.loader.saving.track import Course, Mark
from loaderproof.loader.transport.messages import Notice
from loaderproof.loader.worker import stream_source
from loaderproof.loader.worker.checksum import checksum
from loaderproof.loader.worker.random_state import RandomState
from loaderproof.loader.worker.tries import Tries, describe_error

_UNCOMPARED = (
    "It had delivered nothing to compare with. If the dataset keeps state deeper than its own "
    "attributes, samples may differ."
)
_REPLAYED = f"{stream_source.REPLAYED} If they did not use some state, later samples may differ."
_EMPTIED = "What had been put into or taken from the dataset's {} in this epoch was undone."
_UNVERIFIABLE = (
    "Its stream can't be tried again: {}, so going on could repeat or skip samples. Make the "
    "dataset deterministic, give it state_dict and load_state_dict, use workers, or pass "
    "restart_streams=True to start the stream again."
)
_DIFFERED = "when it was replayed, it differed from what had been delivered"
_UNPICKLABLE = "its batches can't be pickled, and so can't be compared"
_USED_UP = "the dataset holds an iterator that can't be set back"


class _Failure(BaseException):
    """Carries an error past the handlers that would take it for a batch's result."""

    def __init__(self, error: Exception, step: int) -> None:
        self.error, self.step = error, step


class RetryingTrack(ResumableTrack):
    def __init__(self, course: Course, around: Surroundings, job: Job, tries: Tries) -> None:
        super().__init__(course, around)
        self._job, self._tries = job, tries
        self._random = RandomState(job.dataset, job.collate_fn)
        self._journal = Journal(0)
        # As it set out:
        self._attributes = Attributes(None)
        self._saved: dict[str, Any] | None = None
        self._random_at_first: Frozen = {}
        self._failure: _Failure | None = None  # from which it has yet to come back
        self._attributes_before: dict[str, Any] = {}  # the step that is being taken
        self._is_retracing = self._has_given_up = False

    def _guard(self, error: Exception) -> None:
        """It returns if the error is to take the batch's place."""
        tries, step = self._tries, self.steps
        if tries.covers(error):
            if self._is_retracing or tries.is_left(step):
                raise _Failure(error, step) from None
            tries.wait(error, step, self._describe(step))  # which only notes the count

    def _describe(self, step: int) -> str:
        return f"in {'batch' if self._size else 'sample'} {step} of its stream"

    def _open(self) -> Iterator[Any]:
        try:
            return super()._open()
        except Exception as error:
            self._guard(error)
            raise

    def _step(self) -> Any:
        try:
            return ResumableTrack._step(self)
        except Exception as error:
            self._guard(error)
            raise

    def _wait(self, failure: _Failure) -> None:
        error, step = failure.error, failure.step
        if not self._tries.wait_for_stream(error, step, self._describe(step)):
            self._has_given_up = True
            raise error

    def begin(self) -> None:
        self._set_out(None)

    def resume(self, saved: dict[str, Any]) -> str:
        return self._set_out(saved)

    def _set_out(self, saved: dict[str, Any] | None) -> str:
        self._around.loaded.expire()
        self._around.search()
        self._attributes, self._saved = Attributes(self._job.dataset), saved
        self._random_at_first, self._is_retracing = self._around.read(), True
        try:
            while True:
                try:
                    return self._go_to_origin()
                except _Failure as caught:
                    failure = caught
                self._forget(self._random_at_first)
                self._wait(failure)
        finally:
            self._is_retracing, self._journal = False, Journal(self.steps)
            self._tries.failures.clear()
            self._random.search()

    def _go_to_origin(self) -> str:
        """The epoch's start, or the saved place. Returns a warning, if there is cause for one."""
        if self._saved:
            return super().resume(copy.deepcopy(self._saved))
        self._open_anew()
        return ""

    def _forget(self, states: Frozen) -> None:
        self._iterator = None  # first, so that a generator's ``finally`` has run
        self._is_spent, self.steps = False, 0
        self._around.loaded.expire()
        self._attributes.restore()
        self._around.write(states)
        if self._job.shared_seed is not None:
            compat.seed_datapipe(self._job.dataset, self._job.shared_seed)

    def __next__(self) -> Any:
        if self._has_given_up:
            raise StopIteration
        random = self._random
        random.changes()
        before = random.latest.copy()
        if not self._failure:  # else a Ctrl+C has cut the last call short
            self._attributes_before = self._attributes.live.copy()
        while True:
            try:
                if self._failure:
                    self._come_back(self._failure, before)
                return self._take_step(before)
            except _Failure as caught:
                failure, self._failure = caught, self._failure or caught
            random.rewind(before)
            self._wait(failure)

    def _take_step(self, before: Frozen) -> Any:
        journal, step = self._journal, self.steps
        try:
            item = ResumableTrack.__next__(self)
        except StopIteration:
            if self._failure and not step:  # as a generator does that has died
                self._give_up(self._failure, "it was empty when it was started again")
            self._failure = None
            self._around.loaded.expire()
            raise
        except Exception:
            self._end_step(step, RAISED, before)
            raise
        self._end_step(step, checksum(item) or UNKNOWN, before)
        if step == journal.first:
            self._random.search()  # the source may have made generators just now
        return item

    def _end_step(self, step: int, result: int, before: Frozen) -> None:
        self._journal.checksums.append(result)
        if changed := self._random.changes():
            self._journal.note_draws(step, before, changed)
        if self._failure:
            self._failure = None
            self._tries.failures.clear()

    def _give_up(self, failure: _Failure, reason: str) -> NoReturn:
        self._has_given_up, error = True, failure.error
        what = f"The DataLoader raised {describe_error(error)} {self._describe(failure.step)}."
        raise RuntimeError(f"{what} {_UNVERIFIABLE.format(reason)}") from error

    def _come_back(self, failure: _Failure, before: Frozen) -> None:
        """To the start of the step that failed."""
        goal, refilled = self.steps, self._attributes.refilled()
        if not goal and self._attributes.holds_an_iterator():
            self._give_up(failure, _USED_UP)
        self._is_retracing = True
        try:
            note = self._retrace(goal)
            if not note and self._job.options.restart_streams:
                self._start_afresh()
                note, goal = stream_source.RESTARTED, 0
        finally:
            self._is_retracing, self.steps = False, goal
            self._attributes.keep_trainers_changes(self._attributes_before)
            self._random.rewind(before)  # the global generators are the trainer's too
        if not note:
            self._give_up(
                failure, _UNPICKLABLE if UNKNOWN in self._journal.checksums else _DIFFERED
            )
        if goal and (undone := refilled - self._attributes.refilled()):
            note += " " + _EMPTIED.format(", ".join(map(repr, sorted(undone))))
        self._tries.tell(Notice(f"has started its stream for another try. {note}"))
        if self._random.search():
            self._random.changes()
            before.update(self._random.latest)

    def _start_afresh(self) -> None:
        self._saved = self._first = self._latest = None
        self._journal, self._next_mark = Journal(0), 0
        self._forget({})
        self._open_anew()
        assert self._start is not None
        self._random_at_first = self._start["random"]

    def _retrace(self, goal: int) -> str:
        """Returns what the user must be told of it, or nothing if no way gave the same batches."""
        latest, start = self._latest, self._start
        if self._from_mark(latest, goal):
            return stream_source.FROM_STATE
        self._forget(self._random_at_first)
        try:
            self._go_to_origin()
        except DiffersError:
            return ""
        finally:
            self._latest = latest
        if self._iterator is None:
            self._open_anew()
        if self._runs_alike(goal):
            return _REPLAYED if goal > self._journal.first else _UNCOMPARED
        return stream_source.FROM_STATE if self._from_mark(start, goal) else ""

    def _from_mark(self, mark: Mark | None, goal: int) -> bool:
        if not (mark and mark["hooks"] and self._journal.first <= mark["step"] < goal):
            return False
        self._forget({})
        if not self._go_back(mark | {"random": {}}, mark["random"], pickle.loads(mark["hooks"])):
            return False
        if mark["step"]:  # whose draws came after those of ``iter``
            self._around.write(mark["random"])
        # Loading may set a start that nothing else touches, which would cut later epochs short.
        live = self._attributes.live
        for name, earlier in self._attributes.untouched_in(self._attributes_before).items():
            if live.get(name) is not earlier:
                self._around.loaded.undo_later(live, name, earlier)
        return self._runs_alike(goal)

    def _runs_alike(self, goal: int) -> bool:
        journal = self._journal
        for step in range(self.steps, goal):
            self.steps, expected = step, journal.checksums[step - journal.first]
            if found := journal.found.get(step):
                self._random.rewind(found)
            try:
                result = checksum((super()._step if expected == RAISED else self._step)())
            except Exception as error:
                result = None if isinstance(error, StopIteration) else RAISED
            if result != expected:
                return False
        return True
