"""The abort of pytorch#22924 in today's torch, when a daemon thread iterates the loader.

Ctrl+C ends the workers. The thread fails to fetch a batch from them, and is printing its traceback
when the interpreter shuts down.

Timing aids: stderr is a pipe that takes one write every 40 ms; the last atexit hook takes 20 ms.
"""

import argparse
import atexit
import fcntl
import importlib
import os
import signal
import subprocess
import sys
import threading
import time

parser = argparse.ArgumentParser()
parser.add_argument("--subject", default="torch.utils.data:DataLoader")
parser.add_argument("--no-fault", action="store_true")
parser.add_argument("--trainer", action="store_true", help=argparse.SUPPRESS)
arguments = parser.parse_args()


def train():
    atexit.register(time.sleep, 0.02)
    import torch

    module, name = arguments.subject.split(":")
    loader_class = getattr(importlib.import_module(module), name)
    samples = [[torch.ones(16) for _ in range(50)]] * (8 if arguments.no_fault else 100_000)
    started = threading.Event()

    def prefetch():
        for _ in loader_class(samples, batch_size=4, num_workers=2):
            started.set()

    thread = threading.Thread(target=prefetch, daemon=True)
    thread.start()
    started.wait()
    time.sleep(0.2)  # the training step
    if not arguments.no_fault:
        os.killpg(os.getpid(), signal.SIGINT)
    thread.join()


if arguments.trainer:
    signal.alarm(60)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    train()
    sys.exit()

try:
    reader, writer = os.pipe2(os.O_DIRECT)
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
except OSError as error:
    parser.exit(2, f"Can't run here: a slow stderr needs a pipe of packets ({error.strerror})\n")
os.environ.pop("PYTHONUNBUFFERED", None)  # it hides the bug
command = [sys.executable, __file__, "--trainer", *sys.argv[1:]]
trainer = subprocess.Popen(command, stderr=writer, start_new_session=True)
os.close(writer)
while chunk := os.read(reader, 4096):
    os.write(1, chunk)
    time.sleep(0.04)
status = trainer.wait()
if status != (0 if arguments.no_fault else -signal.SIGINT):
    sys.exit(f"The trainer died of {signal.Signals(-status).name}" if status < 0 else status or 1)
