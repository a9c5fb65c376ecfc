"""After a break, torchdata.nodes loses an item of the next epoch, and says nothing.

Prefetcher.reset gives its old thread 0.5 s to end, and then goes on without it. That thread is
still inside the nodes below, and takes an item that was meant for the new epoch.
"""

import sys
import threading

from torchdata import nodes

stuck, go_on = threading.Event(), threading.Event()


def load(index):
    if index == 4 and not stuck.is_set():
        stuck.set()
        if "--no-fault" not in sys.argv:
            go_on.wait()  # one slow read
    return index


samples = nodes.Mapper(nodes.SamplerWrapper(range(40)), load)
loader = nodes.Loader(
    nodes.Prefetcher(nodes.Batcher(samples, 4, drop_last=False), prefetch_factor=2)
)
for _ in loader:
    stuck.wait()
    break
old_threads = set(threading.enumerate()) - {threading.main_thread()}
batches = iter(loader)
if "--no-fault" not in sys.argv:
    go_on.set()
    for thread in old_threads:
        thread.join()
seen = [index for batch in batches for index in batch]
if lost := sorted(set(range(40)) - set(seen)):
    sys.exit(f"The second epoch ended without {lost}")
