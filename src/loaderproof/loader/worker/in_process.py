"""For ``num_workers=0``: the same substitutes, retries and errors as a worker gives."""

import time
from typing import Any

from loaderproof.loader import hints
from loaderproof.loader.job import Job
from loaderproof.loader.stats import Stats, record_notice, record_replacements
from loaderproof.loader.transport import exceptions, status_page
from loaderproof.loader.worker.budget import Budget
from loaderproof.loader.worker.fetching import Fetcher
from loaderproof.loader.worker.random_state import RandomState
from loaderproof.loader.worker.retrying import RetryingFetcher
from loaderproof.loader.worker.tries import Tries
from loaderproof.options import Options


def _new_status() -> list[int]:
    return [0] * len(status_page.SLOTS)


def tries_in_process(options: Options, stats: Stats) -> Tries:
    return Tries(options, _new_status(), lambda said: record_notice(stats, "The DataLoader", *said))


class InProcessFetcher:
    def __init__(self, job: Job, stats: Stats) -> None:
        self._job, self._stats = job, stats
        self._previous: Any = None
        self._random: RandomState | None = None
        self._searches = Budget(share=0.005, least_gap=0.25)
        if job.options.retry_on:
            self._random = RandomState(job.dataset, job.collate_fn)
            tries = tries_in_process(job.options, stats)
            self._fetcher: Fetcher = RetryingFetcher(
                job, _new_status(), job.collate_fn, self._random, tries
            )
        else:
            self._fetcher = Fetcher(job, _new_status(), job.collate_fn)

    def __call__(self, indices: Any) -> Any:
        spares, self._previous = self._previous, indices
        if random := self._random:  # from which the trainer has drawn too
            if spares is not None and self._searches.is_due():
                began = time.monotonic()
                random.search()
                self._searches.spend(began)
            random.changes()
        try:
            batch = self._fetcher.fetch(indices, spares)
        except StopIteration as error:
            if self._job.drop_in:
                exceptions.warn_of_early_end(error)
                raise
            place = f"in the DataLoader{exceptions.describe_sample(error)}"
            raise exceptions.make_visible(error, place) from error
        except Exception as error:
            hints.add_to(error, self._job)
            raise
        if replaced := self._fetcher.replaced:
            record_replacements(self._stats, replaced, self._job.options.replace_bad_samples)
        return batch
