"""A hang at exit in today's torch, unmodified: a worker that handles SIGTERM is joined for ever.

With an iterator alive at exit, torch leaves its workers to multiprocessing, which sends them
SIGTERM and waits without a limit. Any library that installs a handler in the worker will do.
"""

import argparse
import faulthandler
import importlib
import signal

parser = argparse.ArgumentParser()
parser.add_argument("--subject", default="torch.utils.data:DataLoader")
parser.add_argument("--no-fault", action="store_true")
arguments = parser.parse_args()
module, name = arguments.subject.split(":")
DataLoader = getattr(importlib.import_module(module), name)


def handle_sigterm(worker_id):
    if not arguments.no_fault:
        signal.signal(signal.SIGTERM, lambda *_: None)


batches = iter(DataLoader(range(100), num_workers=1, worker_init_fn=handle_sigterm))
next(batches)
print("Exiting with a live iterator.", flush=True)
faulthandler.dump_traceback_later(8, exit=True)
