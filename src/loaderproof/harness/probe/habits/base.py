"""What every habit can hook into, and the set of habits that one dataset has."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from loaderproof.model.events import Event


class Setting(NamedTuple):
    folder: str  # for the habits' files
    loader: str  # MODULE:ATTR
    start_method: str
    samples: int
    trainer: int  # its pid
    workers_handle_term: bool
    tell: Callable[[Event], object]


class Habit:
    """Made once, in the trainer. It reaches the workers as a part of the dataset."""

    name = ""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting

    def is_in_trainer(self) -> bool:
        return os.getpid() == self.setting.trainer

    def begin_epoch(self, epoch: int) -> None:
        """In the trainer."""

    @contextlib.contextmanager
    def around_stream(self) -> Iterator[None]:
        """Lasts for as long as one worker's iterator over a stream."""
        yield

    @contextlib.contextmanager
    def around_sample(self, index: int, sample: dict[str, Any]) -> Iterator[None]:
        """Lasts for the rest of the sample, so that a fault there finds the habit at work."""
        yield

    def add_to_batch(self, first: int) -> Any:
        """In the collate function. ``first`` is the index of the batch's first sample."""

    def wrong_values(self, batch: Any) -> str:
        """In the trainer: what is wrong with this habit's part of a batch, if anything."""
        return ""

    def wrong_layout(self, batch: Any) -> str:
        return ""

    def close(self) -> None:
        """In the trainer, which is where a loader without processes has run the habit."""


class Habits:
    def __init__(self, *habits: Habit) -> None:
        self.all = habits
        self.parts = {h.name for h in habits if type(h).add_to_batch is not Habit.add_to_batch}

    def begin_epoch(self, epoch: int) -> None:
        for habit in self.all:
            habit.begin_epoch(epoch)

    @contextlib.contextmanager
    def around_stream(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for habit in self.all:
                stack.enter_context(habit.around_stream())
            yield

    @contextlib.contextmanager
    def around_sample(self, index: int, sample: dict[str, Any]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for habit in self.all:
                stack.enter_context(habit.around_sample(index, sample))
            yield

    def collating(self, plainly: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """``plainly`` itself where that will do, since loaders have a fast path for the default."""
        return functools.partial(self.collate, plainly) if self.parts else plainly

    def collate(self, plainly: Callable[[Any], Any], samples: list[dict[str, Any]]) -> Any:
        parts = {habit.name: habit.add_to_batch(samples[0]["index"]) for habit in self.all}
        return plainly(samples) | {name: part for name, part in parts.items() if part is not None}


class PerProcess(Habit):
    """Keeps something that each process makes for itself on first use, as it has threads."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.made: dict[int, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "made": {}}

    def own(self, make: Callable[[], Any]) -> Any:
        if os.getpid() not in self.made:
            self.made[os.getpid()] = make()
        return self.made[os.getpid()]
