"""For a loader that reads a format of its own: each record holds an index into the dataset."""

import os
import tempfile
import uuid
from collections.abc import Callable

SHARDS = "shards"


def dealt(samples: int, batch_size: int, workers: int) -> list[list[int]]:
    """The indices that torch would give to each worker, so that a fault comes when it is due."""
    hands: list[list[int]] = [[] for _ in range(max(workers, 1))]
    for index in range(samples):
        hands[index // batch_size % len(hands)].append(index)
    return [hand for hand in hands if hand]


def written(hands: list[list[int]], write: Callable[[str, list[list[int]]], None]) -> str:
    """A folder that ``write`` fills once, as a data set is prepared once."""
    # A trial's or a script's own, where nothing counts as the loader's leak.
    root = os.environ.get("REPRO_FOLDER") or tempfile.mkdtemp()
    folder = f"{root}/{SHARDS}/{write.__name__}-{hash(tuple(map(tuple, hands))):x}"
    if not os.path.isdir(folder):
        os.makedirs(draft := f"{folder}.{uuid.uuid4().hex}")
        write(draft, hands)
        os.rename(draft, folder)  # since a fault may cut the writing short
    return folder
