"""pytorch#22924: Ctrl+C ends in "Fatal Python error: could not acquire lock for <stderr>".

Ctrl+C ends the workers. The threads that feed them indices meet a broken pipe and print a traceback
while the interpreter is shutting down. Shows on Python 3.7 with torch 1.1.0.

Timing aids: those threads need 0.15 s to read a source file for their traceback, the last atexit
hook takes 0.4 s, and the terminal pauses for 2 s once it shows KeyboardInterrupt.
"""

import argparse
import atexit
import contextlib
import importlib
import linecache
import os
import signal
import subprocess
import sys
import termios
import threading
import time

parser = argparse.ArgumentParser()
parser.add_argument("--subject", default="torch.utils.data:DataLoader")
parser.add_argument("--no-fault", action="store_true")
parser.add_argument("--trainer", action="store_true", help=argparse.SUPPRESS)
arguments = parser.parse_args()


def read_source_slowly(*args, read=linecache.updatecache):
    if threading.current_thread() is not threading.main_thread():
        time.sleep(0.15)
    return read(*args)


def busy_collate(samples):
    time.sleep(0.3)
    return len(samples)


def train():
    linecache.updatecache = read_source_slowly
    atexit.register(time.sleep, 0.4)
    module, name = arguments.subject.split(":")
    loader_class = getattr(importlib.import_module(module), name)
    for _ in loader_class(range(360_000), 30_000, num_workers=4, collate_fn=busy_collate):
        if not arguments.no_fault:
            os.killpg(os.getpid(), signal.SIGINT)
            time.sleep(5)  # the training step


if arguments.trainer:
    signal.alarm(60)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    train()
    sys.exit()

terminal, trainers_end = os.openpty()
os.environ.pop("PYTHONUNBUFFERED", None)  # it hides the bug
command = [sys.executable, __file__, "--trainer", *sys.argv[1:]]
trainer = subprocess.Popen(command, stderr=trainers_end, start_new_session=True)
terminal_name, screen = os.ttyname(trainers_end), b""
os.close(trainers_end)
with contextlib.suppress(OSError):  # the terminal hangs up when its last process has gone
    while True:
        was_interrupted = b"KeyboardInterrupt" in screen
        screen += os.read(terminal, 4096)
        if b"KeyboardInterrupt" in screen and not was_interrupted:
            with open(os.open(terminal_name, os.O_RDWR | os.O_NOCTTY)) as tty:
                termios.tcflow(tty, termios.TCOOFF)
                time.sleep(2)
                termios.tcflow(tty, termios.TCOON)
print(screen.decode().replace("\r", ""), end="", flush=True)
status = trainer.wait()
if status != (0 if arguments.no_fault else -signal.SIGINT if sys.version_info >= (3, 8) else 1):
    sys.exit(f"The trainer died of {signal.Signals(-status).name}" if status < 0 else status or 1)
