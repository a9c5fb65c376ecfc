"""pytorch#14314: a signal gives "RuntimeError: Interrupted system call at libshm/core.cpp:99".

With the file_system strategy the trainer registers each batch with torch_shm_manager and polls for
the answer. Shows on torch 1.0.0, whose manager needs LD_PRELOAD=libpthread.so.0 on today's glibc.

Timing aid: the manager is stopped for 0.4 s, so that the one signal finds the trainer in that poll.
"""

import argparse
import glob
import importlib
import multiprocessing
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


def managers_of_our_workers():
    workers = [str(worker.pid) for worker in multiprocessing.active_children()]
    for path in glob.glob("/proc/[0-9]*/stat"):
        try:
            with open(path, "rb") as file:
                pid, command, _, parent = file.read().decode("latin-1").split()[:4]
        except EnvironmentError:
            continue
        if command == "(torch_shm_manag)" and parent in workers:
            yield int(pid)


received = []
signal.signal(signal.SIGCHLD, lambda *_: received.append(1))
signal.alarm(60)
torch.multiprocessing.set_sharing_strategy("file_system")

batches = iter(DataLoader([torch.ones(4)] * 20, num_workers=1))
next(batches)
time.sleep(0.2)  # the next batches get ready
if not arguments.no_fault:
    trainer, managers = os.getpid(), list(managers_of_our_workers())
    for manager in managers:
        os.kill(manager, signal.SIGSTOP)
    if os.fork() == 0:
        time.sleep(0.2)
        if os.getppid() == trainer:
            os.kill(trainer, signal.SIGCHLD)
        time.sleep(0.2)
        for manager in managers:  # which can't have ended while they were stopped
            os.kill(manager, signal.SIGCONT)
        os._exit(0)
for _ in batches:
    time.sleep(0.02)  # the training step
assert arguments.no_fault or received, "the signal never came"
print("The epoch finished.")
