"""torchdata.nodes waits for ever if a result can't be received, as when descriptors run out.

The exception ends the thread that puts results in order, and nothing watches that thread. torch's
DataLoader raises "Too many open files" here.
"""

import faulthandler
import resource
import sys

import torch
from torchdata import nodes


def load(index):
    return torch.full((4,), index)


if __name__ == "__main__":
    if "--no-fault" not in sys.argv:
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    source = nodes.IterableWrapper(range(100))
    kept = []  # each tensor holds a descriptor
    for tensor in nodes.Loader(nodes.ParallelMapper(source, load, 1, method="process")):
        kept.append(tensor)
        faulthandler.dump_traceback_later(15, exit=True)
    faulthandler.cancel_dump_traceback_later()
