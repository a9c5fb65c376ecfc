"""The source for a map-style dataset.

Its state is that of the random generators, which a replacement restores. To learn whether that was
all that mattered, the replacement makes a recent batch again: the canary. A slow canary waits until
the lost work has been redone, so that the trainer does not wait for both.

If a quick canary comes out different, the dataset has other state. A further replacement then makes
all of the worker's batches again, if that is quick too, which brings any such state up to date.
"""

import collections
import functools
import pickle
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from loaderproof.loader.job import Job
from loaderproof.loader.transport import exceptions, messages
from loaderproof.loader.transport.status_page import USUAL_MICROSECONDS, WHOLE_BATCH
from loaderproof.loader.worker import collating
from loaderproof.loader.worker.budget import Budget
from loaderproof.loader.worker.concurrent_samples import ConcurrentSamples
from loaderproof.loader.worker.fetching import Fetcher
from loaderproof.loader.worker.in_process import InProcessFetcher
from loaderproof.loader.worker.producing import Producer
from loaderproof.loader.worker.random_state import RandomState
from loaderproof.loader.worker.retrying import RetryingFetcher
from loaderproof.loader.worker.source import Source
from loaderproof.loader.worker.tries import Tries

_CANARY, _FIRST_CANARY = CANARIES = "canary", "first canary"
# The first batch can't show state that builds up in the dataset, so the second is one too.
_FIRST_CANARIES = 2
_BATCHES_PER_CANARY = 20
_TIMED_BATCHES = 4  # the quickest of the last few canaries is taken for no straggler
_QUICK_CANARY_SECONDS = 0.01  # about what starting a worker takes
_MAX_REPLAY_SECONDS = 10.0
_INEXACT = (
    "No index is lost or repeated, but the samples can't be shown to be the same as with no "
    "fault, and may differ: {}."
)
_RESTORED = (
    "Its random generators were restored, and one earlier batch came out the same when it was made "
    "again. If the dataset has other state, which that batch did not use, later samples may differ."
)
_REPLAYED = (
    "The dataset has other state than its random generators, so all {} of the worker's batches "
    "were made again. The first and a recent one were compared, and came out the same. Samples "
    "that depend on the time or the process may still differ."
)
_UNCHECKED = _INEXACT.format("loading ended before an earlier batch could be made again")
_DIFFERENT = _INEXACT.format(
    "an earlier batch came out different when it was made again, so the dataset has other state "
    "or randomness than the generators that were restored"
)
_FATAL = _INEXACT.format("a worker died while it made an earlier batch again")
_NOT_FOUND = _INEXACT.format("one of the dataset's random generators was not found again")
_NO_BATCH = _INEXACT.format("it had made no batch that could be compared")


class _Canary(NamedTuple):
    request: messages.Request
    random_before: messages.State
    digest: int
    batches_before: int  # that its worker had made
    seconds: float


class MapSource(Source):
    can_substitute = replays_requests = True

    @staticmethod
    def describe_place(job: Job, indices: Any, position: int) -> str:
        if position == WHOLE_BATCH:
            return f"while preparing the batch of indices {exceptions.describe_value(indices)}"
        return exceptions.describe_index(list(indices)[position] if job.batched else indices)

    fetch_in_process = staticmethod(InProcessFetcher)

    def __init__(self, job: Job, producer: Producer, status: memoryview, tries: Tries) -> None:
        self._producer = producer
        producer.passes_on_stop = job.drop_in
        self._random = RandomState(job.dataset, job.collate_fn)
        self._retries, collate = bool(tries.kinds), collating.in_place_of(job.collate_fn)
        self._concurrent = concurrent = None
        if job.options.fetch_threads:
            self._concurrent = concurrent = ConcurrentSamples(job, status, self._random, tries.tell)
            collate = concurrent.watching(collate)
        self._fetcher = (
            RetryingFetcher(job, status, collate, self._random, tries, concurrent)
            if self._retries
            else Fetcher(job, status, collate, concurrent)
        )
        self._status = status
        self._durations: collections.deque[float] = collections.deque(maxlen=_TIMED_BATCHES)
        self._batches = self._next_canary = 0
        self._searches = Budget(share=0.01, least_gap=0.25)
        self._unchecked: _Canary | None = None
        self._has_first_canary = False

    def _fetch(self, request: messages.Request) -> Any:
        if self._retries:
            self._random.note()
        return self._fetch_next(request)

    def _fetch_next(self, request: messages.Request) -> Any:
        """Straight after an answer, which has noted the generators."""
        spares = pickle.loads(request.spares) if request.spares else None
        if self._concurrent:
            fetch = functools.partial(self._fetcher.fetch, spares=spares, fatal=request.fatal)
            return self._concurrent.fetch(pickle.loads(request.indices), fetch)
        return self._fetcher.fetch(pickle.loads(request.indices), spares, request.fatal)

    def work_ahead(
        self, waiting_orders: Callable[[], Iterable[messages.Order]], suspects: int
    ) -> None:
        if self._concurrent:
            self._concurrent.waiting_orders, self._concurrent.suspects = waiting_orders, suspects

    def close(self) -> None:
        if self._concurrent:
            self._concurrent.close()

    def answer(self, request: messages.Request) -> messages.Answer:
        self._batches += 1
        if self._batches <= _FIRST_CANARIES or (
            self._batches >= self._next_canary and self._searches.is_due()
        ):
            return self._answer_as_canary(request)
        kind, parcel, _ = self._producer.produce(self._fetch_next, request)
        return kind, parcel, self._random.changes(), self._fetcher.replaced

    def _answer_as_canary(self, request: messages.Request) -> messages.Answer:
        before, began = dict(self._random.latest), time.monotonic()
        kind, parcel, digest = self._producer.produce(self._fetch, request, digest=True)
        produced = time.monotonic()
        self._durations.append(produced - began)
        self._status[USUAL_MICROSECONDS] = int(1e6 * min(self._durations))
        self._random.search()  # a dataset may make its generators on first use
        changes = self._random.changes()
        if kind == messages.BATCH:
            if not self._unchecked:  # or a further replacement would skip the pending check
                canary = _Canary(request, before, digest, self._batches - 1, produced - began)
                changes[_CANARY] = pickle.dumps(canary)
                if not self._has_first_canary:
                    changes[_FIRST_CANARY], self._has_first_canary = changes[_CANARY], True
            self._next_canary = self._batches + _BATCHES_PER_CANARY
            self._searches.spend(produced)
        return kind, parcel, changes, self._fetcher.replaced

    def _repeats(self, canary: _Canary) -> bool:
        remake = functools.partial(self._producer.remake, self._fetch, canary.request)
        # Make it twice if the first time creates the dataset's generators, or if a counter in the
        # dataset would happen to stand where it stood for the canary.
        if not self._random.restore(canary.random_before) or (
            0 < self._batches == canary.batches_before
        ):
            remake()
            self._random.restore(canary.random_before)
        return remake().digest == canary.digest

    def _replays_alike(self, history: Sequence[messages.Request], canaries: list[_Canary]) -> bool:
        """Make the batches again, and stop as soon as a canary among them comes out different."""
        expected = {(canary.request, canary.digest) for canary in canaries}
        remaining = collections.Counter(history)  # a sampler may repeat itself
        for request in history:
            expected.discard((request, self._producer.remake(self._fetch, request).digest))
            remaining[request] -= 1
            if not all(remaining[awaited] for awaited, _ in expected):
                return False
        return True

    def resume(self, resume: messages.Resume) -> messages.Ready:
        states = dict(resume.state)
        canaries = [pickle.loads(states.pop(k)) for k in (_FIRST_CANARY, _CANARY) if k in states]
        self._has_first_canary = bool(canaries)
        if not canaries:
            note = _NO_BATCH if states else ""  # with no state, it starts as its predecessor did
        elif resume.was_fatal:
            note = _FATAL
        elif resume.history:
            is_alike = self._replays_alike(resume.history, canaries)
            note = _REPLAYED.format(len(resume.history)) if is_alike else _DIFFERENT
        else:
            canary: _Canary = canaries[-1]
            # It can't wait if it has to make the dataset's generators, or if it is the first batch:
            # making that again brings any other state up to date too.
            can_wait = canary.seconds > _QUICK_CANARY_SECONDS and canary.batches_before
            if can_wait and self._random.restore(states):
                self._unchecked = canary
                return messages.Ready(messages.RESUMED_UNCHECKED, _UNCHECKED)
            note = _RESTORED if self._repeats(canary) else _DIFFERENT
            replay_seconds = resume.history_length * canary.seconds
            if note == _DIFFERENT and 0 < replay_seconds < _MAX_REPLAY_SECONDS:
                return messages.Ready(messages.TRY_REPLAY, note)
        if not self._random.restore(states) and note not in (_DIFFERENT, _FATAL):
            note = _NOT_FOUND
        return messages.Ready(messages.RESUMED, note)

    def check(self) -> messages.Ready:
        canary, self._unchecked = self._unchecked, None
        assert canary is not None
        states = dict(self._random.latest)
        note = _RESTORED if self._repeats(canary) else _DIFFERENT
        self._random.restore(states)
        return messages.Ready(messages.RESUMED, note)
