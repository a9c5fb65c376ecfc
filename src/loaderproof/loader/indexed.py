"""A worker's side of a map-style dataset, and how a replacement takes over.

Each result carries the random state that it changed, and the replacement restores that. To learn
whether that was all that mattered, it makes a recent batch again: the canary. A slow canary waits
until the lost work has been redone, so that the trainer does not wait for both.
"""

import functools
import pickle
import time
from typing import Any, NamedTuple

from loaderproof.loader import collating, wire
from loaderproof.loader.fetching import Fetcher
from loaderproof.loader.job import Job
from loaderproof.loader.producing import Producer
from loaderproof.loader.randomness import RandomState
from loaderproof.loader.rationing import Ration

_CANARY = "canary"
# The first batch can't show state that builds up in the dataset, so the second is one too.
_FIRST_CANARIES = 2
_BATCHES_PER_CANARY = 20
_QUICK_CANARY_SECONDS = 0.01  # about what starting a worker takes
_INEXACT = (
    "No index is lost or repeated, but the samples can't be shown to be the same as with no "
    "fault: {}."
)
UNCHECKED = _INEXACT.format("loading ended before an earlier batch could be made again")
_DIFFERENT = _INEXACT.format(
    "an earlier batch came out different when it was made again, so the dataset has other state "
    "or randomness than the generators that were restored"
)
_FATAL = _INEXACT.format("a worker died while it made an earlier batch again")
_NOT_FOUND = _INEXACT.format("one of the dataset's random generators was not found again")


class _Canary(NamedTuple):
    request: wire.Request
    random_before: dict[str, bytes]
    digest: int
    batches_before: int  # that its worker had made
    seconds: float


class Indexed:
    def __init__(self, job: Job, producer: Producer, whereabouts: memoryview) -> None:
        self._producer = producer
        self._fetcher = Fetcher(job, whereabouts, collating.in_place_of(job.collate_fn))
        self._random = RandomState(job.dataset, job.collate_fn)
        self._batches = self._next_canary = 0
        self._searches = Ration(share=0.01, least_gap=0.25)
        self._unchecked: _Canary | None = None

    def _fetch(self, request: wire.Request) -> Any:
        spares = pickle.loads(request.spares) if request.spares else None
        return self._fetcher.fetch(pickle.loads(request.indices), spares, request.condemned)

    def answer(self, request: wire.Request) -> wire.Answer:
        self._batches += 1
        if self._batches <= _FIRST_CANARIES or (
            self._batches >= self._next_canary and self._searches.is_due()
        ):
            return self._answer_as_canary(request)
        kind, parcel, _ = self._producer.produce(self._fetch, request)
        return kind, parcel, self._random.changes(), self._fetcher.replaced

    def _answer_as_canary(self, request: wire.Request) -> wire.Answer:
        before, began = dict(self._random.latest), time.monotonic()
        kind, parcel, digest = self._producer.produce(self._fetch, request, digest=True)
        produced = time.monotonic()
        self._random.search()  # a dataset may make its generators on first use
        changes = self._random.changes()
        if kind == wire.BATCH:
            if not self._unchecked:  # which a further replacement would have to check
                canary = _Canary(request, before, digest, self._batches - 1, produced - began)
                changes[_CANARY] = pickle.dumps(canary)
            self._next_canary = self._batches + _BATCHES_PER_CANARY
            self._searches.spend(produced)
        return kind, parcel, changes, self._fetcher.replaced

    def _repeats(self, canary: _Canary) -> bool:
        rehearse = functools.partial(self._producer.rehearse, self._fetch, canary.request)
        # A hidden counter would pass by chance if it stood where it stood the first time.
        if not self._random.restore(canary.random_before) or (
            0 < self._batches == canary.batches_before
        ):
            rehearse()
            self._random.restore(canary.random_before)
        return rehearse().digest == canary.digest

    def resume(self, start: wire.Start) -> wire.Ready:
        states, doubt = dict(start.checkpoint), ""
        canary: _Canary | None = pickle.loads(states.pop(_CANARY)) if _CANARY in states else None
        if canary and start.attempt:
            doubt = _FATAL
        elif canary:
            # It can't wait if it has to make the dataset's generators, or if it is the first batch:
            # making that again brings any other state up to date too.
            can_wait = canary.seconds > _QUICK_CANARY_SECONDS and canary.batches_before
            if can_wait and self._random.restore(states):
                self._unchecked = canary
                return wire.Ready(wire.RESUMED_UNCHECKED, UNCHECKED)
            doubt = "" if self._repeats(canary) else _DIFFERENT
        if not self._random.restore(states):
            doubt = doubt or _NOT_FOUND
        return wire.Ready(wire.RESUMED, doubt)

    def check(self) -> wire.Ready:
        """Follows ``RESUMED_UNCHECKED``, between two batches."""
        canary, self._unchecked = self._unchecked, None
        assert canary is not None
        states = dict(self._random.latest)
        doubt = "" if self._repeats(canary) else _DIFFERENT
        self._random.restore(states)
        return wire.Ready(wire.RESUMED, doubt)
