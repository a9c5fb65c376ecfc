"""pytorch#4220: a signal makes the DataLoader raise "[Errno 4] Interrupted system call".

The trainer has a SIGCHLD handler, so any child that exits can interrupt the recvmsg in which it
fetches a batch's descriptor. Shows on Python 2.7 with torch 1.0.0.
"""

import argparse
import importlib
import os
import signal
import time

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--subject", default="torch.utils.data:DataLoader")
parser.add_argument("--no-fault", action="store_true")
arguments = parser.parse_args()
module, name = arguments.subject.split(":")
DataLoader = getattr(importlib.import_module(module), name)

received = []
signal.signal(signal.SIGCHLD, lambda *_: received.append(1))
signal.alarm(60)

trainer = os.getpid()
samples = [[torch.ones(4) for _ in range(20)]] * (20 if arguments.no_fault else 100000)
for step, _ in enumerate(DataLoader(samples, num_workers=2)):
    if step == 0 and not arguments.no_fault and os.fork() == 0:
        while os.getppid() == trainer:
            os.kill(trainer, signal.SIGCHLD)
            time.sleep(0.002)
        os._exit(0)
    if len(received) >= 200:
        break
assert arguments.no_fault or len(received) >= 200, "the signals never came"
print("Training came through " + str(len(received)) + " signals.")
