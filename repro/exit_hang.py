"""The hang that pytorch#12700 fixed: the iterator's __del__ waits for ever at interpreter exit.

No release from before the fix can be installed any more, so this script SWITCHES THE FIX OFF: it
unregisters the atexit hook that tells __del__ to do nothing. __del__ then shuts the queues down,
and waits on feeder threads that the exiting interpreter no longer lets run.
"""

import argparse
import atexit
import faulthandler
import importlib
import sys

# torch imports dill if it can, and with dill loaded this script exits without the hang.
sys.modules["dill"] = None
torch = importlib.import_module("torch")

parser = argparse.ArgumentParser()
parser.add_argument("--subject", default="torch.utils.data:DataLoader")
parser.add_argument("--no-fault", action="store_true", help="leave the fix on")
arguments = parser.parse_args()
module, name = arguments.subject.split(":")
DataLoader = getattr(importlib.import_module(module), name)

if not arguments.no_fault:
    atexit.unregister(torch.utils.data._utils._set_python_exit_flag)

# On Python 3.7 each worker that has had no batch is one more chance to hang.
batches = iter(DataLoader(range(2), num_workers=32))
next(batches)
print("Exiting with a live iterator.", flush=True)
faulthandler.dump_traceback_later(8, exit=True)
