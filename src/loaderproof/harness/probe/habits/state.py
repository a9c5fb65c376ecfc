"""Habits whose samples depend on more than their index.

What they put under "drawn" must be the same as in a run with no fault. What they put under "hidden"
rests on state that a loader can't restore, so it may differ if the loader says so.
"""

import collections
import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

import numpy
import torch

from loaderproof.harness.probe.habits.base import Habit, Setting


class SharedCounter(Habit):
    """Reads the epoch's number from a tensor that the trainer shares and changes."""

    name = "shared-counter"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.epoch = torch.tensor(0).share_memory_()

    def begin_epoch(self, epoch: int) -> None:
        self.epoch.fill_(epoch)

    @contextlib.contextmanager
    def around_sample(self, index: int, sample: dict[str, Any]) -> Iterator[None]:
        sample[self.name] = int(self.epoch)
        yield

    def wrong_values(self, batch: Any) -> str:
        stale = set(map(int, batch[self.name])) - {now := int(self.epoch)}
        return f"a worker saw epoch {min(stale)} in epoch {now}" if stale else ""


class OwnGenerator(Habit):
    """Draws from a generator that the dataset holds."""

    name = "own-generator"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.generator = numpy.random.RandomState(0)

    @contextlib.contextmanager
    def around_sample(self, index: int, sample: dict[str, Any]) -> Iterator[None]:
        sample["drawn"] = int(self.generator.randint(2**31))
        yield


class HiddenGenerator(Habit):
    """A few samples draw from a generator of a C library's, so most batches don't depend on it."""

    name = "hidden-generator"

    @contextlib.contextmanager
    def around_sample(self, index: int, sample: dict[str, Any]) -> Iterator[None]:
        draw = ctypes.CDLL(None).lrand48() if index % 24 in (0, 4) else 0
        sample["hidden"] = sample.get("hidden", 0) + draw
        yield


class RecentSamples(Habit):
    """Mixes each sample with those that its worker loaded last."""

    name = "recent-samples"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.recent: collections.deque[int] = collections.deque(maxlen=8)

    @contextlib.contextmanager
    def around_sample(self, index: int, sample: dict[str, Any]) -> Iterator[None]:
        sample["hidden"] = sample.get("hidden", 0) + sum(self.recent.copy())
        self.recent.append(index)
        yield
