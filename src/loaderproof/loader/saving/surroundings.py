"""The generators and counters that a loader's parts hold in the trainer's process."""

import contextlib
import pickle
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from loaderproof.loader.compat.saving import index_sampler
from loaderproof.loader.worker import holders
from loaderproof.loader.worker.random_state import GLOBALS, RandomState

Frozen = dict[str, bytes]  # generators' states, pickled
_MAX_NESTING = 8


def thaw(states: Frozen) -> dict[str, Any]:
    return {name: pickle.loads(states[name]) for name in sorted(states)}


def freeze(states: dict[str, Any]) -> Frozen:
    return {name: pickle.dumps(state) for name, state in states.items()}


def samplers_of(loader: DataLoader[Any]) -> list[Any]:
    """The one that gives the indices, then the one that it wraps, and so on."""
    chain = [index_sampler(loader)]
    while len(chain) < _MAX_NESTING:
        inner = getattr(chain[-1], "batch_sampler", None)
        if inner is None and (inner := getattr(chain[-1], "sampler", None)) is None:
            break
        chain.append(inner)
    return chain


def epoch_of(holder: object) -> int | None:
    epoch = getattr(holder, "epoch", None)
    return epoch if type(epoch) is int else None


def set_epoch(holder: Any, epoch: int | None) -> None:
    if epoch is None or epoch_of(holder) in (None, epoch):
        return
    if hasattr(holder, "set_epoch"):
        holder.set_epoch(epoch)
    elif "epoch" in holders.numbers_of(holder):
        holder.epoch = epoch


def is_of_order(name: str) -> bool:
    """Whether this generator is the loader's or a sampler's. Its name begins with its root."""
    return name.partition(".")[0] in ("0", "1")


class Surroundings:
    def __init__(self, loader: DataLoader[Any]) -> None:
        self.samplers = samplers_of(loader)
        self.dataset: Any = loader.dataset
        self._roots = (loader.generator, self.samplers[0], loader.dataset, loader.collate_fn)
        self._random = RandomState(*self._roots)
        self.search = self._random.search
        self.loaded = holders.LoadedStates()
        self.parts = [*self.samplers, self.dataset]
        self._first_numbers = [holders.numbers_of(part) for part in self.parts]

    def are_of(self, loader: DataLoader[Any]) -> bool:
        now = (loader.generator, index_sampler(loader), loader.dataset, loader.collate_fn)
        return list(map(id, now)) == list(map(id, self._roots))

    def read(self) -> Frozen:
        self._random.changes()
        return dict(self._random.latest)

    def read_held(self) -> Frozen:
        return {name: state for name, state in self.read().items() if name not in GLOBALS}

    def read_globals(self) -> Frozen:
        return {name: state for name, state in self.read().items() if name in GLOBALS}

    def write(self, states: Frozen) -> Frozen:
        """Returns those that were not found."""
        self._random.restore(states)
        return {name: state for name, state in states.items() if name not in self._random.latest}

    @contextlib.contextmanager
    def globals_kept(self) -> Iterator[None]:
        before = self.read_globals()
        try:
            yield
        finally:
            self.write(before)

    def reseed_globals(self) -> None:
        """Only within ``globals_kept``."""
        random.seed(0)
        np.random.seed(0)
        torch.default_generator.manual_seed(0)

    def epochs(self) -> list[int | None]:
        return list(map(epoch_of, self.parts))

    def set_epochs(self, epochs: list[int | None]) -> None:
        for part, epoch in zip(self.parts, epochs, strict=False):
            set_epoch(part, epoch)

    def counters(self) -> list[dict[str, Any]]:
        """For each part, the numbers in it that have changed since the loader first saw it."""
        counters = []
        for part, first in zip(self.parts, self._first_numbers, strict=True):
            now = holders.numbers_of(part)
            changed = holders.changed_numbers(part, first)
            counters.append({name: now[name] for name in changed if name in now})
        return counters
