"""Pins batches in a thread while the trainer is in its step.

The thread only ever gets ahead of the trainer, which never depends on it: a batch that it has not
begun, or has failed on, is pinned inside ``next``. So that is where errors are raised.
"""

import contextlib
import signal
import socket
import threading
from collections.abc import Callable
from typing import Any

import torch

from loaderproof.linux import signals, sockets
from loaderproof.loader import interrupts
from loaderproof.loader.launch.killing import EXIT_SECONDS
from loaderproof.loader.trainer.ledger import Outcome


class Pinnable(Outcome):
    """Wraps an outcome so that its batch is pinned once, by whichever thread opens it first."""

    def __init__(self, outcome: Outcome, pin: Callable[[Any], Any]) -> None:
        vars(self).update(vars(outcome))
        self.is_begun = outcome.is_void
        self._outcome, self._pin, self._lock = outcome, pin, threading.Lock()
        self._pinned: list[Any] = []

    def open(self) -> Any:
        self.is_begun = True
        with self._lock:
            if not self._pinned:
                self._pinned.append(self._pin(self._outcome.open()))
            return self._pinned[0]


# Gives the outcomes that wait, and the sockets on which more will come; None once it is closed.
LookAhead = Callable[[], tuple[list[Outcome | None], list[socket.socket]] | None]


class Pinner:
    def __init__(self, pin: Callable[[Any], Any]) -> None:
        self.pin = pin
        self._thread: threading.Thread | None = None
        self._bell: tuple[socket.socket, ...] = ()

    def start(self, look_ahead: LookAhead) -> None:
        """Called after the first fork, so that workers inherit no thread and no device context."""
        device = torch.accelerator.current_device_index()
        thread = threading.Thread(
            target=self._run, args=(look_ahead, device), name="loaderproof-pin", daemon=True
        )
        # Without a descriptor or a thread to spare, all pinning is left to next().
        with interrupts.postponed(), contextlib.suppress(OSError, RuntimeError):
            self._bell = sockets.pair()
            thread.start()
            self._thread = thread

    def ring(self) -> None:
        """Wake the thread: the trainer may have read the data that it was waiting for."""
        with contextlib.suppress(OSError, IndexError):
            self._bell[0].send(b"x", socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)

    def _run(self, look_ahead: LookAhead, device: int) -> None:
        # A signal that this thread took would not wake the trainer.
        signal.pthread_sigmask(signal.SIG_BLOCK, signals.ALL)
        with contextlib.suppress(Exception):
            torch.set_num_threads(1)  # for this thread, whose copies must not take every core
            torch.accelerator.set_device_index(device)
            while self._work_or_wait(look_ahead):
                pass

    def _work_or_wait(self, look_ahead: LookAhead) -> bool:
        with contextlib.suppress(BlockingIOError):
            self._bell[1].recv(4096, socket.MSG_DONTWAIT)
        if (ahead := look_ahead()) is None:
            return False
        outcomes, channels = ahead
        todo = next((o for o in outcomes if type(o) is Pinnable and not o.is_begun), None)
        outcomes.clear()  # or their memory would be kept while this thread waits
        if todo:
            with contextlib.suppress(BaseException):
                todo.open()
        else:
            sockets.wait_readable([self._bell[1], *channels], None)
        return True

    def stop(self) -> None:
        """Wait for the thread, which would abort the process if it were inside torch at exit."""
        self.ring()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(EXIT_SECONDS)
        sockets.close(*self._bell)
