"""multiprocessing's resource tracker, which workers that are not forks of the trainer must share.

With one of its own, a worker's exit would unlink the shared memory that its dataset had opened.
"""

import contextlib
import os
from multiprocessing import resource_tracker
from typing import Any

from loaderproof.linux import signals

_tracker: Any = resource_tracker._resource_tracker


def descriptor() -> int:
    """Starts it if need be. It keeps the mask, so that a signal to the whole job can't kill it."""
    with signals.blocked():
        fd: int = _tracker.getfd()
    return fd


def join(fd: int) -> None:
    _tracker._fd = fd


def reap_if_dead() -> None:
    """multiprocessing would leave the zombie until it next needs the tracker."""
    with contextlib.suppress(ChildProcessError):
        if (pid := _tracker._pid) and os.waitpid(pid, os.WNOHANG)[0]:
            _tracker._pid = None
