"""Reads a torch dataset for a loader that takes a function, and has no ``worker_init_fn``."""

import os
from collections.abc import Callable
from typing import Any


class Fetch:
    """Gives the sample of an index. ``init`` runs ahead of the first in each worker process."""

    def __init__(self, dataset: Any, init: Callable[[int], object] | None = None) -> None:
        self.dataset, self.init, self.pid = dataset, init, os.getpid()

    def __call__(self, index: int) -> Any:
        if self.init and self.pid != os.getpid():
            self.pid = os.getpid()
            self.init(0)
        return self.dataset[index]


class FetchBatch:
    def __init__(self, fetch: Fetch, collate_fn: Callable[[list[Any]], Any]) -> None:
        self.fetch, self.collate_fn = fetch, collate_fn

    def __call__(self, indices: list[int]) -> Any:
        return self.collate_fn([self.fetch(index) for index in indices])
