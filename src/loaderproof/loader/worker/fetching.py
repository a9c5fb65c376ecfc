"""Fetches a map-style dataset's batches, with substitutes for bad samples if those are wanted."""

import contextlib
import copy
import itertools
import operator
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from loaderproof.loader.job import Job
from loaderproof.loader.stats import Replacement
from loaderproof.loader.transport.status_page import DISMISSED, POSITION, WHOLE_BATCH, Dismissed

_MAX_CANDIDATES = 10


def _plain(index: Any) -> Any:
    with contextlib.suppress(TypeError):
        return operator.index(index)
    return index


class Fetcher:
    def __init__(
        self, job: Job, status: Any, collate: Callable[[Any], Any], stand_in: Any = None
    ) -> None:
        """``stand_in`` is asked for the samples in place of the dataset."""
        self.replaced: list[Replacement] = []  # in the last batch
        # If the last batch failed: whether in the collate function, or else after which samples.
        self.is_collating = False
        self.made: list[Any] = []
        self._job, self._dataset = job, job.dataset if stand_in is None else stand_in
        self._not_bad: tuple[type[Exception], ...] = ()  # errors for which nothing is substituted
        self._status = status
        self._collate = collate
        self._in_bulk = job.fetches_in_bulk

    def fetch(self, indices: Any, spares: Any = None, fatal: Sequence[int] = ()) -> Any:
        """``spares`` are another batch's indices; ``fatal``, positions that killed workers."""
        job, status, dataset = self._job, self._status, self._dataset
        self.replaced = []
        samples: Any = []
        status[POSITION] = WHOLE_BATCH
        try:
            if job.options.replace_bad_samples:
                samples = self._fetch_substituting(indices, spares, fatal, samples)
            elif self._in_bulk:
                samples = dataset.__getitems__(indices)
            elif job.batched:
                for status[POSITION], index in enumerate(indices):
                    if status[DISMISSED]:
                        raise Dismissed
                    samples.append(dataset[index])
            else:
                status[POSITION] = 0
                samples = dataset[indices]
        except BaseException as error:
            are_plain = not (self._in_bulk or self.replaced)
            self.is_collating, self.made = False, samples if are_plain and self._not_bad else []
            if (position := status[POSITION]) != WHOLE_BATCH:
                with contextlib.suppress(IndexError):  # the indices may be an iterator
                    index = list(indices)[position] if job.batched else indices
                    vars(error)["sample_index"] = _plain(index)
            raise
        status[POSITION] = WHOLE_BATCH
        try:
            return self._collate(samples)
        except Exception:
            self.is_collating, self.made = True, []  # since it may have changed them
            raise

    def _fetch_substituting(
        self, indices: Any, spares: Any, fatal: Sequence[int], samples: list[Any]
    ) -> Any:
        dataset, batched, in_bulk = self._dataset, self._job.batched, self._in_bulk
        if in_bulk and not fatal:
            try:
                return dataset.__getitems__(copy.copy(indices))  # which it may use up
            except Exception as error:
                self._raise_unless_bad(error)
        wanted = list(indices) if batched else [indices]
        nearby = [index for position, index in enumerate(wanted) if position not in fatal]
        if spares is not None:
            nearby[:0] = spares if batched else [spares]
        used = []
        for position, index in enumerate(wanted):
            self._status[POSITION] = position
            if self._status[DISMISSED]:
                raise Dismissed
            other, sample = self._fetch_one(index, nearby, fatal.count(position))
            used.append(other)
            samples.append(sample)
        if in_bulk:  # as a whole again, since __getitems__ may pad to the batch's longest sample
            self._status[POSITION] = WHOLE_BATCH
            return dataset.__getitems__(used)
        return samples if batched else samples[0]

    def _raise_unless_bad(self, error: Exception) -> None:
        if isinstance(error, self._not_bad) and not isinstance(error, StopIteration):
            raise error

    def _fetch_one(self, index: Any, nearby: list[Any], deaths: int) -> tuple[Any, Any]:
        """The index that was used, and its sample."""
        dataset = self._dataset
        get = (lambda i: dataset.__getitems__([i])) if self._in_bulk else dataset.__getitem__
        if deaths:
            why = "keeps killing or stalling its worker"
            failure: Exception = RuntimeError(
                f"The sample at index {index!r} {why}, and no substitute could be loaded."
            )
        else:
            try:
                return index, get(index)
            except Exception as error:
                self._raise_unless_bad(error)
                failure, why = error, f"raised {type(error).__name__}: {str(error)[:200]}"
        # Each further death at this position was a substitute's.
        candidates = self._candidates(_plain(index), nearby)
        for other in itertools.islice(candidates, max(deaths - 1, 0), _MAX_CANDIDATES):
            try:
                sample = get(other)
            except Exception as error:
                self._raise_unless_bad(error)
            else:
                self.replaced.append((_plain(index), _plain(other), why))
                return other, sample
        raise failure

    def _candidates(self, index: Any, nearby: list[Any]) -> Iterator[Any]:
        choice = random.Random(repr(index))
        # Another sampler may select a split, so a substitute must be an index that it has given.
        pool = range(len(self._job.dataset)) if self._job.samples_everything else nearby
        for other in choice.sample(pool, min(len(pool), _MAX_CANDIDATES + 1)):
            if repr(_plain(other)) != repr(index):
                yield other
