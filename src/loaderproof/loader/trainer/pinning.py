"""Pins batches in a thread while the trainer is in its step.

The thread only ever gets ahead of the trainer, which never depends on it: a batch that it has not
begun, or has failed on, is pinned inside ``next``. So that is where errors are raised.
"""

import contextlib
import signal
import socket
import threading
from collections.abc import Callable
from typing import Any, Protocol

import torch

from loaderproof.linux import signals, sockets
from loaderproof.loader import interrupts
from loaderproof.loader.launch.launcher import EXIT_SECONDS
from loaderproof.loader.trainer.ledger import Task


class Supply(Protocol):
    closed: bool

    def look_ahead(self) -> tuple[list[Task], list[socket.socket]]:
        """The undelivered tasks that have an outcome, and the sockets on which more will come."""


class Pinner:
    def __init__(self, pin: Callable[[Any], Any]) -> None:
        self._pin = pin
        self._beginning = threading.Lock()
        self._thread: threading.Thread | None = None
        self._bell: tuple[socket.socket, ...] = ()

    def start(self, supply: Supply) -> None:
        """Called after the first fork, so that workers inherit no thread and no device context."""
        device = torch.accelerator.current_device_index()
        thread = threading.Thread(
            target=self._run, args=(supply, device), name="loaderproof-pin", daemon=True
        )
        # Without a descriptor or a thread to spare, all pinning is left to next().
        with interrupts.postponed(), contextlib.suppress(OSError, RuntimeError):
            self._bell = sockets.pair()
            thread.start()
            self._thread = thread

    def open(self, task: Task) -> Any:
        assert task.outcome is not None
        with self._beginning:
            lock, pinned = task.pinning = task.pinning or (threading.Lock(), [])
        with lock:
            if not pinned:
                pinned.append(self._pin(task.outcome.open()))
            return pinned[0]

    def ring(self) -> None:
        """The trainer may have read what the thread was waiting for."""
        with contextlib.suppress(OSError, IndexError):
            self._bell[0].send(b"x", socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)

    def _run(self, supply: Supply, device: int) -> None:
        # A signal that this thread took would not wake the trainer.
        signal.pthread_sigmask(signal.SIG_BLOCK, signals.ALL)
        with contextlib.suppress(Exception):
            torch.set_num_threads(1)  # for this thread, whose copies must not take every core
            torch.accelerator.set_device_index(device)
            while not supply.closed:
                self._work_or_wait(supply)

    def _work_or_wait(self, supply: Supply) -> None:
        with contextlib.suppress(BlockingIOError):
            self._bell[1].recv(4096, socket.MSG_DONTWAIT)
        arrived, channels = supply.look_ahead()
        task = next((task for task in arrived if not task.pinning), None)
        del arrived  # or they would be kept while this thread waits
        if task:
            with contextlib.suppress(BaseException):
                self.open(task)
        elif not supply.closed:
            sockets.wait_readable([self._bell[1], *channels], None)

    def stop(self) -> None:
        """Once the supply is closed. A thread that is inside torch at exit aborts the process."""
        self.ring()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(EXIT_SECONDS)
        sockets.close(*self._bell)
