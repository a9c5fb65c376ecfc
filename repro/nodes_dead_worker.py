"""torchdata.nodes waits for ever once a worker process has died.

ParallelMapper polls its queue of results, and never looks at its workers.
"""

import faulthandler
import os
import signal
import sys

from torchdata import nodes


def load(index):
    if index == 5 and "--no-fault" not in sys.argv:
        os.kill(os.getpid(), signal.SIGKILL)  # as the kernel does when memory runs out
    return index


if __name__ == "__main__":
    source = nodes.IterableWrapper(range(20))
    loader = nodes.Loader(nodes.ParallelMapper(source, load, num_workers=1, method="process"))
    for _ in loader:
        faulthandler.dump_traceback_later(15, exit=True)
    faulthandler.cancel_dump_traceback_later()
