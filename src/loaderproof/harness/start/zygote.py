"""Imports torch once, then forks a trial for each request.

A warm trainer is a fork that returns from ``_serve`` and runs on to the end of this module, so it
goes through a real interpreter shutdown (but see ``shortcut``). The subject is imported afresh in
each trial.
"""

import contextlib
import gc
import importlib
import json
import os
import signal
import socket
import sys

from loaderproof.harness import probe
from loaderproof.harness.spec import ProbeSpec
from loaderproof.harness.start import sandbox, warden
from loaderproof.harness.start.shortcut import Shortcut
from loaderproof.linux import hugepages, lifeline, openmp

# What most loaders import on first use.
_COMMON = ("forkserver", "popen_fork", "queues", "resource_sharer", "synchronize")


def _reset_signals() -> None:
    """A shell starts background jobs with SIGINT ignored, and trials must not inherit that."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _serve(control: socket.socket, line: socket.socket, namespaces: bool) -> ProbeSpec:
    """Returns only in a warm trainer."""
    refusal = sandbox.why_no_namespaces() if namespaces else "they are switched off"
    with openmp.loading_for_bare_forks():
        for name in ("training", "diff.driver", "program"):
            importlib.import_module(f"loaderproof.harness.probe.{name}")
    for name in _COMMON:
        importlib.import_module(f"multiprocessing.{name}")
    shortcut = Shortcut()
    gc.freeze()  # or each collection in a trial would copy all of torch's pages
    hugepages.collapse_heap()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the wardens
    while fds := socket.recv_fds(control, 16, 1)[1]:
        connection = socket.socket(fileno=fds[0])
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            control.close()
            line.close()
            spec = warden.run(connection, refusal)
            if not spec.trial.script:
                shortcut.take()
            return spec
        connection.close()
    with contextlib.suppress(ChildProcessError):
        os.wait()  # until every warden has gone
    os._exit(0)


def main() -> None:
    control_fd, line_fd, namespaces = json.loads(sys.argv[1])
    line = socket.socket(fileno=line_fd)
    if lifeline.arm(line, os.getpid()):
        _reset_signals()
        probe.run(_serve(socket.socket(fileno=control_fd), line, namespaces))


if __name__ == "__main__":
    main()
