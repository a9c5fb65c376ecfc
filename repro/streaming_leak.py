"""Each StreamingDataset that is dropped keeps 12 descriptors and 6 files in /dev/shm until exit.

Its SharedMemory objects register a bound method with atexit, which keeps them alive.
"""

import gc
import os
import sys
import tempfile

from streaming import MDSWriter, StreamingDataset


def descriptors():
    gc.collect()
    return len(os.listdir("/proc/self/fd"))


with tempfile.TemporaryDirectory() as folder:
    with MDSWriter(out=folder, columns={"index": "int"}) as writer:
        writer.write({"index": 0})
    StreamingDataset(local=folder, batch_size=1)  # does what is done only once
    before = descriptors()
    for _ in range(0 if "--no-fault" in sys.argv else 10):
        StreamingDataset(local=folder, batch_size=1)  # as for each round of validation
    if left := descriptors() - before:
        sys.exit(f"Ten dropped datasets have left {left} descriptors open")
