"""A resource logger ends training with psutil.AccessDenied, as bob.ip.binseg's did.

/proc/PID/fd of one's own child belongs to root once the child is not dumpable. Linux 6.18 counts a
child that is exiting or a zombie as such, and every loader worker passes through those states;
Linux 7.3 does not. So the script tries a zombie first, then a child that really is not dumpable.

Root is never denied, so as root it switches to the user "nobody".
"""

import argparse
import ctypes
import importlib
import os
import signal
import time

import psutil

PR_SET_DUMPABLE, NOBODY = 4, 65534
prctl = ctypes.CDLL(None).prctl


def log_resources():
    trainer = psutil.Process()
    processes = [trainer] + trainer.children(recursive=True)
    return {"open_files": sum(len(process.open_files()) for process in processes)}


parser = argparse.ArgumentParser()
parser.add_argument("--subject", help="a class with sample(), in place of the logger above")
parser.add_argument("--no-fault", action="store_true")
arguments = parser.parse_args()
sample = log_resources
if arguments.subject:
    module, name = arguments.subject.split(":")
    sample = getattr(importlib.import_module(module), name)().sample

signal.alarm(60)
if os.geteuid() == 0:
    try:
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    except OSError as error:
        parser.exit(2, "Can't run here: root can't become an ordinary user (%s)\n" % error.strerror)
    prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)

if not arguments.no_fault:
    zombie = os.fork() or os._exit(0)
    while psutil.Process(zombie).status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.001)
    print("With a zombie child: " + str(sample()))
    os.waitpid(zombie, 0)

reader, writer = os.pipe()
prctl(PR_SET_DUMPABLE, int(arguments.no_fault), 0, 0, 0)  # for the child to inherit
if os.fork() == 0:
    os.close(writer)
    os.read(reader, 1)  # until the trainer has gone
    os._exit(0)
prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)
print("With a live child: " + str(sample()))
