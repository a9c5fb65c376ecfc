"""multiprocessing's resource tracker, which workers that are not forks of the trainer must share.

With one of its own, a worker's exit would unlink the shared memory that its dataset had opened.
"""

import contextlib
import os
from multiprocessing import resource_tracker
from typing import Any

from loaderproof.linux import signals
from loaderproof.loader.launch import interpreters

_tracker: Any = resource_tracker._resource_tracker
_READY = f"import multiprocessing.resource_tracker; {interpreters.READY}"


def descriptor() -> int:
    """Starts it if need be, with signals blocked so that one to the whole job can't kill it."""
    with signals.blocked(), interpreters.started_quietly(_READY, imports_torch=False) as output:
        fd: int = _tracker.getfd()
    output.close()  # if it has died, multiprocessing says so when it next needs it
    return fd


def join(fd: int) -> None:
    _tracker._fd = fd


def leave_behind() -> None:
    """At exit, newer Pythons wait for the tracker, which stays as long as any worker does."""
    _tracker._pid = None


def reap_if_dead() -> None:
    """multiprocessing would leave the zombie until it next needs the tracker."""
    with contextlib.suppress(ChildProcessError):
        if (pid := _tracker._pid) and os.waitpid(pid, os.WNOHANG)[0]:
            _tracker._pid = None
