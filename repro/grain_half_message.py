"""Grain waits for ever if a worker dies while it is writing an element to its queue.

The queue's time-out covers only the wait for a message to begin. The trainer holds the writing end
of the pipe too, so the rest of the message never comes, and neither does the pipe's end.

Timing aid: the trainer pauses for 3 s, so that the worker is blocked in its write.
"""

import faulthandler
import multiprocessing
import sys
import time

import grain
from absl import flags


def load(index):
    return bytes(1 << 20)  # more than a pipe holds, as an encoded image may be


if __name__ == "__main__":
    flags.FLAGS.mark_as_parsed()
    samples = grain.MapDataset.range(50).map(load).to_iter_dataset()
    elements = iter(samples.mp_prefetch(grain.MultiprocessingOptions(num_workers=1)))
    next(elements)
    if "--no-fault" not in sys.argv:
        time.sleep(3)
        multiprocessing.active_children()[0].kill()  # as the kernel does when memory runs out
        faulthandler.dump_traceback_later(15, exit=True)
    list(elements)
