"""What the two ways to start workers, ``template`` and ``spawner``, have in common."""

import abc
import dataclasses
import socket
import time

EXIT_SECONDS = 5.0  # killed processes that take longer than this are stuck in the kernel
NEWS_SECONDS = 0.05


@dataclasses.dataclass(eq=False)
class Child:
    """What is known of one worker process. Its launcher fills it in."""

    pid: int | None = None
    exitcode: int | None = None
    failure: str = ""  # why it has no exit code, though it is gone
    is_watched: bool = True  # if not, its end will never be reported

    @property
    def has_ended(self) -> bool:
        return self.exitcode is not None or bool(self.failure)


class Launcher(abc.ABC):
    alive = True

    def prepare_job(self) -> object:
        """The slow part of a launch, which may be interrupted. ``launch`` takes the result."""
        return None

    @abc.abstractmethod
    def launch(
        self, worker_id: int, ends: tuple[socket.socket, socket.socket], prepared: object
    ) -> tuple[Child, bytes]:
        """Start a worker on a channel and a lifeline. Gives any pickle that it must be sent."""

    @abc.abstractmethod
    def read_news(self) -> None:
        """Bring the children up to date, without waiting."""

    @abc.abstractmethod
    def await_news(self) -> None:
        """As ``read_news``, after waiting a moment for some."""

    @abc.abstractmethod
    def close(self) -> str | None:
        """Kill and reap the workers that are left. Says how the launcher ended, if it can."""

    def await_end(self, child: Child) -> None:
        deadline = time.monotonic() + EXIT_SECONDS
        while self.alive and child.is_watched and not child.has_ended:
            if time.monotonic() > deadline:
                return
            self.await_news()
