"""After a resume with persistent workers, each later epoch of a Hugging Face stream is short.

A worker's IterableDataset keeps the state that it was given, and starts from there again
while its epoch stays the same. A script that does not shuffle has no reason to call set_epoch.
"""

import sys

from datasets import Dataset
from torchdata.stateful_dataloader import StatefulDataLoader


def build():
    stream = Dataset.from_dict({"index": list(range(20))}).to_iterable_dataset()
    return StatefulDataLoader(stream, num_workers=1, persistent_workers=True)


if __name__ == "__main__":
    first, second = build(), build()
    if "--no-fault" not in sys.argv:
        batches = iter(first)
        for _ in range(15):
            next(batches)
        second.load_state_dict(first.state_dict())
    list(second)  # the rest of the epoch
    if (count := len(list(second))) < 20:
        sys.exit(f"The next epoch ended without an error, after {count} of 20 samples")
