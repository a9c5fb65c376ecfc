"""Learns from the call stack what a framework will do with a state, which it does not tell us."""

import sys
import traceback
from typing import Any

from loaderproof.loader.saving.state import warn
from loaderproof.loader.worker.holders import is_stateful

_MAX_DEPTH = 16
_FETCHED_AHEAD = (
    "Lightning has taken a batch ahead of the one it trained on, as it does from a loader without "
    "a length, and will skip that batch when it resumes. Give the dataset a __len__."
)


def _caller(module: str, function: str) -> Any:
    """The ``self`` of that method, if it has led here."""
    frames = traceback.walk_stack(sys._getframe())
    for _, (frame, _) in zip(range(_MAX_DEPTH), frames, strict=False):
        is_there = str(frame.f_globals.get("__name__")).endswith(module)
        if is_there and frame.f_code.co_name == function:
            return frame.f_locals.get("self")
    return None


def next_epoch_of_lightning() -> int | None:
    """The epoch that Lightning would begin with, if it is saving one that it counts as over.

    It stops at a loader's length, so the iterator never learns of its end. Taken up as unfinished,
    that epoch's empty rest would take the place of the next one.
    """
    if (loop := _caller(".loops.fit_loop", "on_save_checkpoint")) is None:
        return None
    epochs, batches = loop.epoch_progress.total, loop.epoch_loop.batch_progress
    if getattr(getattr(loop, "_data_fetcher", None), "batches", None):
        warn(_FETCHED_AHEAD)
    if epochs.processed == epochs.started:
        return int(epochs.processed) or None
    is_in_last_batch = batches.is_last_batch and batches.total.completed < batches.total.processed
    return int(epochs.started) if is_in_last_batch else None


def state_left_by_lightning(loader: object) -> Any:
    """The loader's state from a checkpoint at an epoch's end, which Lightning reads and ignores."""
    loop = _caller(".loops.fit_loop", "setup_data")
    if not (states := getattr(loop, "_combined_loader_states_to_load", None)):
        return None
    loaders = [id(one) for one in loop._combined_loader.flattened if is_stateful(one)]
    if len(loaders) != len(states) or id(loader) not in loaders:
        return None
    position = loaders.index(id(loader))
    state, states[position] = states[position], {}  # not again for a later epoch's new loader
    return state


def is_accelerates_dispatcher() -> bool:
    """It edits the counts in a state of torchdata's, to take back the batches that it holds."""
    adapter = _caller("accelerate.data_loader", "__init__")
    return type(adapter).__name__ == "DataLoaderDispatcher"
