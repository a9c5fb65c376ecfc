"""What the ways to start workers have in common: ``template``, ``forkserver`` and ``spawner``."""

import abc
import contextlib
import dataclasses
import os
import signal
import socket
import time
from collections.abc import Sequence

from loaderproof.linux import lifeline, signals, sockets
from loaderproof.loader.launch import killing
from loaderproof.loader.launch.interpreters import EarlyOutput

NEWS_SECONDS = 0.05

Ends = tuple[socket.socket, socket.socket]  # the worker's ends of its channel and its lifeline


def describe_exit(code: int) -> str:
    return f"was killed by {signals.name_of(-code)}" if code < 0 else f"exited with status {code}"


@dataclasses.dataclass(eq=False)
class Child:
    """What is known of one worker process. Its launcher fills it in."""

    pid: int | None = None
    exitcode: int | None = None
    failure: str = ""  # why it has no exit code, though it is gone
    output: str = ""  # of an interpreter that could not start
    is_watched: bool = True  # if not, its end will never be reported
    is_left_behind: bool = False  # a kill did not end it, and nobody waits for it

    @property
    def has_ended(self) -> bool:
        return self.exitcode is not None or bool(self.failure)


@dataclasses.dataclass(eq=False)
class Helper:
    """A child of the trainer's that forks workers."""

    name: str
    pid: int
    line: socket.socket
    is_serving: bool = True
    cost_of_loss: str = ""  # what the warning says of its death
    early_output: EarlyOutput = dataclasses.field(default_factory=EarlyOutput)
    _ending: str | None = None

    @property
    def label(self) -> str:
        return f"The DataLoader's {self.name} (pid {self.pid})"

    @property
    def is_alive(self) -> bool:
        """While this is true, its pid can't have passed to another process."""
        return lifeline.is_intact(self.line)

    def resume(self) -> None:
        if self.is_alive:
            with contextlib.suppress(OSError):
                os.kill(self.pid, signal.SIGCONT)

    def end(self) -> str | None:
        """Kill and reap it. Returns how it ended, if that is known."""
        if self.line.fileno() >= 0:
            if stays := killing.kill({self.line: self.pid}):
                killing.warn_of_survivor(self.label)
            sockets.close(self.line)
            # The trainer may ignore SIGCHLD, or reap all children itself.
            with contextlib.suppress(ChildProcessError):
                pid, status = os.waitpid(self.pid, os.WNOHANG if stays else 0)
                self._ending = describe_exit(os.waitstatus_to_exitcode(status)) if pid else None
            if output := self.early_output.close():
                self._ending = f"{self._ending or 'died'} ({output})"
        return self._ending


class Launcher(abc.ABC):
    """Starts and reaps one iterator's workers. Make and use it with signal handlers postponed."""

    alive = True
    helper: Helper | None = None
    control: socket.socket | None = None  # readable when the helper has news

    @property
    def is_starting(self) -> bool:
        return self.alive and self.helper is not None and not self.helper.is_serving

    def preface(self) -> list[bytes]:
        """The pickles that a worker must be sent before all else."""
        return []

    @abc.abstractmethod
    def launch(self, worker_id: int, ends: Ends, job_fds: Sequence[int]) -> Child:
        """Start a worker. ``job_fds`` are those that its pickled job refers to."""

    @abc.abstractmethod
    def read_news(self) -> None:
        """Bring the children up to date, without waiting."""

    @abc.abstractmethod
    def await_news(self) -> None:
        """As ``read_news``, after waiting a moment for some."""

    @abc.abstractmethod
    def close(self) -> str | None:
        """Kill and reap the workers that are left. Returns how the helper ended, if known."""

    def await_end(self, child: Child) -> None:
        deadline = time.monotonic() + killing.EXIT_SECONDS
        while self.alive and child.is_watched and not child.has_ended:
            if child.is_left_behind or time.monotonic() > deadline:
                return
            self.await_news()
