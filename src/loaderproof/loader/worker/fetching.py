"""Fetches a map-style dataset's batches, with substitutes for bad samples if those are wanted."""

import contextlib
import itertools
import operator
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch.utils.data import Subset

from loaderproof.loader.job import Job
from loaderproof.loader.stats import Replacement, Stats, record_replacements
from loaderproof.loader.transport import exceptions, status_page
from loaderproof.loader.transport.status_page import DISMISSED, POSITION, WHOLE_BATCH, Dismissed

_MAX_CANDIDATES = 10


def _fetches_in_bulk(dataset: Any) -> bool:
    while type(dataset) is Subset:  # its __getitems__ only passes the call on
        dataset = dataset.dataset
    return bool(getattr(dataset, "__getitems__", None))


def _plain(index: Any) -> Any:
    with contextlib.suppress(TypeError):
        return operator.index(index)
    return index


class Fetcher:
    def __init__(self, job: Job, status: Any, collate: Callable[[Any], Any]) -> None:
        self.replaced: list[Replacement] = []  # in the last batch
        self._job = job
        self._status = status
        self._collate = collate
        self._in_bulk = job.batched and _fetches_in_bulk(job.dataset)

    def fetch(self, indices: Any, spares: Any = None, fatal: Sequence[int] = ()) -> Any:
        """``spares`` are another batch's indices; ``fatal``, positions that killed workers."""
        job, status = self._job, self._status
        self.replaced = []
        status[POSITION] = WHOLE_BATCH
        try:
            if job.options.replace_bad_samples:
                samples = self._fetch_substituting(indices, spares, fatal)
            elif self._in_bulk:
                samples = job.dataset.__getitems__(indices)
            elif job.batched:
                samples, dataset = [], job.dataset
                for status[POSITION], index in enumerate(indices):
                    if status[DISMISSED]:
                        raise Dismissed
                    samples.append(dataset[index])
            else:
                status[POSITION] = 0
                samples = job.dataset[indices]
        except BaseException as error:
            if (position := status[POSITION]) != WHOLE_BATCH:
                with contextlib.suppress(IndexError):  # the indices may be an iterator
                    index = list(indices)[position] if job.batched else indices
                    vars(error)["sample_index"] = _plain(index)
            raise
        status[POSITION] = WHOLE_BATCH
        return self._collate(samples)

    def _fetch_substituting(self, indices: Any, spares: Any, fatal: Sequence[int]) -> Any:
        dataset, batched, in_bulk = self._job.dataset, self._job.batched, self._in_bulk
        if in_bulk and not fatal:
            with contextlib.suppress(Exception):
                return dataset.__getitems__(indices)
        wanted = list(indices) if batched else [indices]
        nearby = [index for position, index in enumerate(wanted) if position not in fatal]
        if spares is not None:
            nearby[:0] = spares if batched else [spares]
        fetched = []
        for position, index in enumerate(wanted):
            self._status[POSITION] = position
            if self._status[DISMISSED]:
                raise Dismissed
            fetched.append(self._fetch_one(index, nearby, fatal.count(position)))
        if in_bulk:  # as a whole again, since __getitems__ may pad to the batch's longest sample
            self._status[POSITION] = WHOLE_BATCH
            return dataset.__getitems__([index for index, _ in fetched])
        return [sample for _, sample in fetched] if batched else fetched[0][1]

    def _fetch_one(self, index: Any, nearby: list[Any], deaths: int) -> tuple[Any, Any]:
        """The index that was used, and its sample."""
        dataset = self._job.dataset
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
                failure, why = error, f"raised {type(error).__name__}: {str(error)[:200]}"
        # Each further death at this position was a substitute's.
        candidates = self._candidates(_plain(index), nearby)
        for other in itertools.islice(candidates, max(deaths - 1, 0), _MAX_CANDIDATES):
            with contextlib.suppress(Exception):
                sample = get(other)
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


class InProcessFetcher:
    """For ``num_workers=0``: the same substitutes and errors as a worker gives."""

    def __init__(self, job: Job, stats: Stats) -> None:
        self._fetcher = Fetcher(job, [0] * len(status_page.SLOTS), job.collate_fn)
        self._job, self._stats = job, stats
        self._previous: Any = None

    def __call__(self, indices: Any) -> Any:
        spares, self._previous = self._previous, indices
        try:
            batch = self._fetcher.fetch(indices, spares)
        except StopIteration as error:
            if self._job.drop_in:
                exceptions.warn_of_early_end(error)
                raise
            place = f"in the DataLoader{exceptions.describe_sample(error)}"
            raise exceptions.make_visible(error, place) from error
        if replaced := self._fetcher.replaced:
            record_replacements(self._stats, replaced, self._job.options.replace_bad_samples)
        return batch
