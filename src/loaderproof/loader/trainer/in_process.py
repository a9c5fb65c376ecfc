"""The iterator for ``num_workers=0``: torch's, with the same counters, substitutes and errors."""

import time
from typing import Any

from torch.utils.data import DataLoader

from loaderproof.loader import compat
from loaderproof.loader.job import Job
from loaderproof.loader.stats import Stats, count_wait, record_replacements, stats_of
from loaderproof.loader.transport import exceptions, status_page
from loaderproof.loader.worker.fetching import Fetcher
from loaderproof.options import Options


class _Fetch:
    def __init__(self, job: Job, stats: Stats) -> None:
        self._fetcher = Fetcher(job, [0] * len(status_page.SLOTS), job.collate_fn)
        self._cap = job.options.replace_bad_samples
        self._drop_in = job.drop_in
        self._stats = stats
        self._previous: Any = None

    def __call__(self, indices: Any) -> Any:
        spares, self._previous = self._previous, indices
        try:
            batch = self._fetcher.fetch(indices, spares)
        except StopIteration as error:
            if self._drop_in:
                exceptions.warn_of_early_end(error)
                raise
            place = f"in the DataLoader{exceptions.describe_sample(error)}"
            raise exceptions.visible(error, place) from error
        if self._fetcher.replaced:
            record_replacements(self._stats, self._fetcher.replaced, self._cap)
        return batch


class InProcessIterator(compat.StockInProcessIterator):
    def __init__(self, loader: DataLoader[Any], options: Options, *, drop_in: bool) -> None:
        super().__init__(loader)
        self._stats = stats_of(loader)
        job = compat.describe_job(self, loader, options, drop_in=drop_in)
        if not job.iterable:
            self.use_fetch(_Fetch(job, self._stats))

    def __next__(self) -> Any:
        began = time.perf_counter()
        try:
            return super().__next__()
        finally:
            count_wait(self._stats, time.perf_counter() - began)
