"""Grain skips an element that can't be pickled, and the epoch goes on without it.

A worker puts its elements on a multiprocessing.Queue, whose thread prints such an error and drops
the element. The trainer takes whatever comes next.
"""

import sys
import threading

import grain
from absl import flags


def load(index):
    is_odd_one = index == 5 and "--no-fault" not in sys.argv
    return {"index": index, "extra": threading.Lock() if is_odd_one else None}


if __name__ == "__main__":
    flags.FLAGS.mark_as_parsed()
    samples = grain.MapDataset.range(20).map(load).to_iter_dataset()
    elements = samples.mp_prefetch(grain.MultiprocessingOptions(num_workers=1))
    if lost := sorted(set(range(20)) - {element["index"] for element in elements}):
        sys.exit(f"The epoch ended without an error, and without {lost}")
