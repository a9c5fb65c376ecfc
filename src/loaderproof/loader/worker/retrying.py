"""Fetches a map-style dataset's batches, and tries again what ``retry_on`` names.

Noting the generators before each sample would cost more than a small sample does. So a batch is
first fetched with only its start noted. After a failure it is fetched with care: from that start if
anything has been drawn, and now with a note before each sample.
"""

import collections
import contextlib
import copy
import functools
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from torch.utils.data import ConcatDataset, Subset

from loaderproof.loader.job import Job
from loaderproof.loader.transport import exceptions, messages
from loaderproof.loader.transport.status_page import POSITION, WHOLE_BATCH
from loaderproof.loader.worker import holders
from loaderproof.loader.worker.checksum import checksum
from loaderproof.loader.worker.concurrent_samples import ConcurrentSamples
from loaderproof.loader.worker.fetching import Fetcher
from loaderproof.loader.worker.random_state import RandomState
from loaderproof.loader.worker.tries import Tries

_SEARCHED_SAMPLES = 2  # a dataset may make its generators on first use
_MAX_PARTS = 64
_SET_BACK = (
    "sets the random generators back before each retry. If a failed try changes other state of the "
    "dataset, later samples may differ."
)
_INEXACT = "tried a sample again, but the data may differ from that of a run with no fault: {}."
_NEW_GENERATOR = "the dataset has made a random generator that could not be set back"
_DIFFERENT = (
    "earlier samples of the batch came out different when they were made again, so the dataset has "
    "other state or randomness than its generators"
)
_COUNTS = (
    "the dataset changes its {} as it loads, which was not set back. If samples depend on that, "
    "give the dataset state_dict and load_state_dict"
)


class _Mark(NamedTuple):
    random: messages.State
    state: bytes | None  # the dataset's own


def _numbers_in(dataset: Any) -> dict[tuple[int, str], str]:
    """With the sizes of its containers, and those of the datasets that torch's wrappers hold."""
    parts = [dataset]
    for part in parts:  # which grows meanwhile
        if isinstance(part, Subset | ConcatDataset) and len(parts) < _MAX_PARTS:
            parts += [part.dataset] if isinstance(part, Subset) else part.datasets[:_MAX_PARTS]
    return {
        (id(part), name): repr(len(value) if type(value) in holders.CONTAINERS else value)
        for part in parts
        for name, value in getattr(part, "__dict__", {}).items()
        if type(value) in (int, float, *holders.CONTAINERS)
    }


class _Careful:
    """Stands in for the dataset, and has each of its calls tried."""

    def __init__(self, dataset: Any, attempt: Callable[[Callable[[Any], Any], Any], Any]) -> None:
        self._dataset, self._attempt = dataset, attempt

    def __getitem__(self, index: Any) -> Any:
        return self._attempt(self._dataset.__getitem__, index)

    def __getitems__(self, indices: Any) -> Any:
        return self._attempt(lambda some: self._dataset.__getitems__(copy.copy(some)), indices)


class RetryingFetcher(Fetcher):
    """Before each ``fetch``, ``random.latest`` must be up to date."""

    def __init__(
        self,
        job: Job,
        status: Any,
        collate: Callable[[Any], Any],
        random: RandomState,
        tries: Tries,
        concurrent: ConcurrentSamples | None = None,
    ) -> None:
        super().__init__(job, status, collate, concurrent)
        self._concurrent = concurrent
        self._random, self._tries = random, tries
        tries.failures.clear()  # those of worker_init_fn
        self._not_bad = tries.kinds
        self._has_hooks = holders.is_stateful(job.dataset)
        self._searches_left = _SEARCHED_SAMPLES
        self._earlier: collections.deque[Any] = collections.deque()  # samples before the failure
        self._remakes_earlier = False
        self._doubts: dict[str, None] = {}
        self._said: set[str] = set()

    def fetch(self, indices: Any, spares: Any = None, fatal: Sequence[int] = ()) -> Any:
        if self._job.batched and type(indices) is not list and isinstance(indices, Iterator):
            indices = list(indices)
        if self._searches_left:
            return self._fetch_with_care(indices, spares, fatal)
        state = self._own_state() if self._has_hooks else None
        try:
            # __getitems__ may use its argument up.
            own = copy.copy(indices) if self._in_bulk else indices
            return Fetcher.fetch(self, own, spares, fatal)
        except self._not_bad as error:
            if not self._tries.covers(error):
                raise
            failure = error
        # Outside the handler, or later errors would seem to have been raised in it.
        start = _Mark(dict(self._random.latest), state)
        return self._fetch_with_care(indices, spares, fatal, (failure, start))

    def _own_state(self) -> bytes | None:
        with contextlib.suppress(Exception):  # then it counts as having none
            return pickle.dumps(self._job.dataset.state_dict())
        return None

    def _mark(self) -> _Mark:
        self._random.note()
        return _Mark(dict(self._random.latest), self._own_state() if self._has_hooks else None)

    def _go_back(self, mark: _Mark) -> bool:
        """Whether anything had changed."""
        has_moved = mark.state is not None and mark.state != self._own_state()
        if mark.state and has_moved:
            self._job.dataset.load_state_dict(pickle.loads(mark.state))
        has_moved |= self._random.rewind(mark.random)
        if self._random.search() or self._random.latest.keys() - mark.random.keys():
            self._doubts[_NEW_GENERATOR] = None
        return has_moved

    def _fetch_with_care(
        self,
        indices: Any,
        spares: Any,
        fatal: Sequence[int],
        failed: tuple[Exception, _Mark] | None = None,
    ) -> Any:
        tries, dataset = self._tries, self._dataset
        self._dataset, self._not_bad = _Careful(dataset, self._attempt), ()
        try:
            while True:
                if failed:
                    self._recover(indices, *failed)
                elif self._searches_left:
                    self._random.search()
                start = self._mark()
                try:
                    return Fetcher.fetch(self, indices, spares, fatal)
                except tries.kinds as error:
                    if not (self.is_collating and tries.covers(error)):
                        raise
                    failed = error, start
        finally:
            self._dataset, self._not_bad = dataset, tries.kinds
            self._earlier.clear()
            self.made, doubts, self._doubts = [], self._doubts, {}
            if tries.failures:
                self._say_once(_INEXACT.format("; ".join(doubts)) if doubts else _SET_BACK)
            tries.failures.clear()

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._tries.tell(messages.Notice(text))

    def _recover(self, indices: Any, error: Exception, start: _Mark) -> None:
        """From a failure before which only the batch's start had been noted."""
        position, key = self._status[POSITION], indices
        if position != WHOLE_BATCH and self._job.batched:
            key = list(indices)[position]
            key = [key] if self._in_bulk else key
        self._earlier = collections.deque(self.made)
        if self.is_collating:
            where = f"while collating the batch of indices {exceptions.describe_value(indices)}"
            self._remakes_earlier = self._wait(error, start, None, where)
        else:
            self._remakes_earlier = self._wait(error, start, repr(key), self._describe(key))

    def _describe(self, key: Any) -> str:
        if not self._in_bulk:
            return exceptions.describe_index(key)
        return f"in the samples at indices {exceptions.describe_value(key)}"

    def _wait(self, error: Exception, mark: _Mark, place: str | None, where: str) -> bool:
        """Go back and wait, or raise if no try is left. Returns whether anything was set back."""
        if self._concurrent and self._has_hooks:  # what they have changed is about to be set back
            self._concurrent.drop_batch()
        # The last failure keeps its draws, as a failure does without ``retry_on``.
        has_moved = self._tries.is_left(place) and self._go_back(mark)
        if not self._tries.wait(error, place, where):
            raise error
        if self._concurrent:
            self._concurrent.redo_failed(self._tries.covers)
        return has_moved

    def _attempt(self, get: Callable[[Any], Any], key: Any) -> Any:
        if not self._earlier:
            return self._persist(get, key)
        sample = self._earlier.popleft()
        # Only to bring the generators to where they stood at the failure.
        try:
            if self._remakes_earlier and checksum(self._persist(get, key)) != checksum(sample):
                self._doubts[_DIFFERENT] = None
        except Exception:
            self._earlier.clear()  # the next call may be for a substitute
            raise
        return sample

    def _persist(self, get: Callable[[Any], Any], key: Any) -> Any:
        if self._searches_left:
            self._searches_left -= 1
            self._random.search()
        tries, numbers = self._tries, functools.partial(_numbers_in, self._job.dataset)
        while True:
            mark = self._mark()
            before = numbers() if tries.failures and mark.state is None else {}
            try:
                sample = get(key)
                break
            except tries.kinds as error:
                if not tries.covers(error):
                    raise
                self._wait(error, mark, repr(key), self._describe(key))
        if before and (changed := before.items() - numbers().items()):
            names = ", ".join(sorted({repr(name) for (_, name), _ in changed}))
            self._doubts[_COUNTS.format(names)] = None
        return sample
