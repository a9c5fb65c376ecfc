"""When a sample raises, MONAI's ThreadDataLoader ends the epoch early, and training goes on.

The exception ends ThreadBuffer's thread, and the loop takes an ended thread for the end of the
data. A traceback is printed, but nothing is raised.
"""

import sys

from monai.data import Dataset, ThreadDataLoader


def load(index):
    if index == 5 and "--no-fault" not in sys.argv:
        raise OSError("a damaged file")
    return index


seen = list(ThreadDataLoader(Dataset(range(20), load), batch_size=1))
if len(seen) < 20:
    sys.exit(f"The epoch ended without an error, after {len(seen)} of 20 samples")
