"""For ``fetch_threads``: stands in for the dataset, with samples that threads have fetched ahead.

The fetcher still asks for one sample after another. So errors, substitutes, retries and stalls are
met in torch's order, and are dealt with as they are without threads.
"""

import collections
import copy
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from loaderproof.loader.job import Job
from loaderproof.loader.transport.messages import Notice, Order
from loaderproof.loader.transport.status_page import CONCURRENT, TASK
from loaderproof.loader.worker import holders
from loaderproof.loader.worker.random_state import RandomState
from loaderproof.loader.worker.threads import Call, Threads

_NEXT_ORDER_SECONDS = 0.002  # the trainer answers a batch with an order in about this time
_SHARED_GENERATOR = (
    "has samples that draw from a random generator which its fetch_threads share. The draws depend "
    "on timing, so they are not torch's, and differ between runs and after a resume. For a stream "
    "that repeats, make a generator in each sample, seeded with its index and the epoch."
)

Calls = collections.deque[Call]


class ConcurrentSamples:
    def __init__(
        self, job: Job, status: memoryview, random: RandomState, tell: Callable[[Notice], None]
    ) -> None:
        self.waiting_orders: Callable[[], Iterable[Order]] = tuple
        # So many batches are fetched one sample at a time, to learn which sample kills the worker.
        self.suspects = 0
        self._job, self._status, self._random, self._tell = job, status, random, tell
        self._threads = Threads(job.options.fetch_threads, status)
        self._calls: Calls = collections.deque()  # of the batch in hand
        self._ahead: dict[int, tuple[Any, Calls]] = {}  # with their indices, by task
        # Its state is saved after each batch, and must not hold a part of the next.
        self._is_stateful = holders.is_stateful(job.dataset)
        self._reads_ahead = False  # until the first batch has shown that it may
        self._collate_draws = self._has_warned = False
        random.search()
        self._draws: tuple[int, dict[str, bytes]] = (-1, {})

    def _get_bulk(self, indices: Any) -> Any:
        return self._job.dataset.__getitems__(copy.copy(indices))  # which it may use up

    def _submit(self, indices: Any) -> tuple[Any, Calls]:
        job, submit = self._job, self._threads.submit
        if job.batched and isinstance(indices, Iterator):
            indices = list(indices)
        if job.fetches_in_bulk:
            return indices, collections.deque([submit(self._get_bulk, indices)])
        if job.batched:
            indices = list(indices)  # so that each index is one object, by which it is known again
        keys = indices if job.batched else [indices]
        return indices, collections.deque(submit(self._get, key) for key in keys)

    def _get(self, index: Any) -> Any:
        return self._job.dataset[index]

    def fetch(self, indices: Any, fetch: Callable[[Any], Any]) -> Any:
        """``fetch`` makes a batch of the indices, by asking this object for the samples."""
        task = self._status[TASK]
        if self._draws[0] != self._random.times_set:
            self._has_drawn()
        self._status[CONCURRENT] = is_concurrent = task < 0 or not self.suspects
        if is_concurrent:
            is_begun = task in self._ahead
            indices, self._calls = self._ahead.pop(task) if is_begun else self._submit(indices)
        try:
            self._read_ahead()
            return fetch(indices)
        finally:
            self.suspects -= not is_concurrent
            self.drop_batch()

    def _read_ahead(self) -> None:
        if self._reads_ahead and not self.suspects and self._status[TASK] >= 0:
            for number, indices, *_ in self.waiting_orders():
                if number not in self._ahead:
                    self._ahead[number] = self._submit(pickle.loads(indices))

    def _result(self, call: Call) -> Any:
        if call.pending.locked():
            self._read_ahead()
            if not call.wait(_NEXT_ORDER_SECONDS):
                self._read_ahead()
        return self._threads.result(call)

    def __getitem__(self, index: Any) -> Any:
        calls = self._calls
        is_next = calls and calls[0].key is index
        return self._result(calls.popleft() if is_next else self._threads.submit(self._get, index))

    def __getitems__(self, indices: Any) -> Any:
        calls, submit = self._calls, self._threads.submit
        return self._result(calls.popleft() if calls else submit(self._get_bulk, indices))

    def drop_batch(self) -> None:
        """Forget what was fetched for the batch in hand, and has not been asked for."""
        calls, self._calls = self._calls, collections.deque()
        for call in calls:
            call.is_cancelled = True
        for call in calls if self._is_stateful else ():
            call.wait()

    def redo_failed(self, is_worth_it: Callable[[BaseException], bool]) -> None:
        """An outage fails every sample in flight. One wait is enough for them all."""
        for calls in (self._calls, *(calls for _, calls in self._ahead.values())):
            for position, call in enumerate(list(calls)):
                if call.error is not None and is_worth_it(call.error):
                    calls[position] = self._threads.submit(call.get, call.key)

    def _has_drawn(self) -> bool:
        """Whether anything has drawn from a generator since the last call."""
        random, (times_set, before) = self._random, self._draws
        random.note()
        self._draws = random.times_set, dict(random.latest)
        has_moved = any(random.latest.get(name, state) != state for name, state in before.items())
        return has_moved and times_set == random.times_set

    def watching(self, collate: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """A collate function may draw, since it runs in order, but not beside any sample."""

        def watched(samples: Any) -> Any:
            is_racy = self._has_drawn()
            batch = collate(samples)
            if self._has_drawn():
                is_racy |= bool(self._ahead)
                self._collate_draws = True
            if is_racy and not self._has_warned:
                self._has_warned = True
                self._tell(Notice(_SHARED_GENERATOR, is_for_all=True))
            hides_draws = self._collate_draws and not self._has_warned
            self._reads_ahead = not (self._is_stateful or hides_draws)
            return batch

        return watched

    def close(self) -> None:
        self._threads.close()
