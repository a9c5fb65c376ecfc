"""A worker's side of a map-style dataset, and how a replacement takes over.

Each result carries the random state that it changed, and the replacement restores that. To learn
whether that was all that mattered, it first makes a recent batch again: the canary.
"""

import functools
import pickle
import time
from collections.abc import Callable
from typing import Any

from loaderproof.loader import wire
from loaderproof.loader.fetching import Fetcher
from loaderproof.loader.job import Job
from loaderproof.loader.producing import Producer
from loaderproof.loader.randomness import RandomState

_CANARY = "canary"
# The first batch can't show state that builds up in the dataset, so the second is one too.
_FIRST_CANARIES = 2
_CANARY_SECONDS = 0.25
_BATCHES_PER_CANARY = 20
_INEXACT = (
    "No index is lost or repeated, but the samples can't be shown to be the same as with no "
    "fault: {}."
)


class Indexed:
    def __init__(self, job: Job, producer: Producer, whereabouts: memoryview) -> None:
        self._producer = producer
        self._fetcher = Fetcher(job, whereabouts)
        self._random = RandomState(job.dataset, job.collate_fn)
        self._batches = 0
        self._next_canary = (0, 0.0)

    def _fetch(self, request: wire.Request) -> Callable[[], Any]:
        def fetch() -> Any:
            spares = pickle.loads(request.spares) if request.spares else None
            return self._fetcher.fetch(pickle.loads(request.indices), spares, request.condemned)

        return fetch

    def answer(self, request: wire.Request) -> wire.Answer:
        self._batches += 1
        batches, seconds = self._next_canary
        is_canary = self._batches <= _FIRST_CANARIES or (
            self._batches >= batches and time.monotonic() >= seconds
        )
        before = dict(self._random.latest) if is_canary else None
        product = self._producer.produce(self._fetch(request), digest=is_canary)
        if is_canary:
            self._random.search()  # a dataset may make its generators on first use
        changes = self._random.changes()
        if is_canary and product.kind == wire.BATCH:
            changes[_CANARY] = pickle.dumps((tuple(request), before, product.digest))
            self._next_canary = (
                self._batches + _BATCHES_PER_CANARY,
                time.monotonic() + _CANARY_SECONDS,
            )
        return wire.Answer(product.kind, product.parcel, changes, self._fetcher.replaced)

    def _repeats(self, canary: bytes) -> bool:
        request, before, digest = pickle.loads(canary)
        rehearse = functools.partial(self._producer.rehearse, self._fetch(wire.Request(*request)))
        if not self._random.restore(before):
            rehearse()
            self._random.restore(before)
        return bool(rehearse().digest == digest)

    def resume(self, start: wire.Start) -> wire.Ready:
        states = dict(start.checkpoint)
        canary, doubt = states.pop(_CANARY, None), ""
        if canary and start.attempt:
            doubt = "a worker died while it made an earlier batch again"
        elif canary and not self._repeats(canary):
            doubt = (
                "an earlier batch came out different when it was made again, so the dataset has "
                "other state or randomness than the generators that were restored"
            )
        if not self._random.restore(states):
            doubt = doubt or "one of the dataset's random generators was not found again"
        return wire.Ready(wire.RESUMED, doubt and _INEXACT.format(doubt))
