"""The contract between the engine and a kind of dataset."""

import abc
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from loaderproof.loader.job import Job
from loaderproof.loader.stats import Stats
from loaderproof.loader.transport import messages


class Source(abc.ABC):
    """Answers requests in a worker, and can be carried on in another process.

    Each answer holds the entries of the source's state that changed. The trainer merges them in
    order without reading them, and gives the result to a replacement's ``resume``. All else that
    the trainer needs to know of a source is on its class.
    """

    # Each worker has data of its own, which ends when the worker says so or loses a batch.
    can_run_out: ClassVar[bool] = False
    can_substitute: ClassVar[bool] = False  # for a bad sample
    replays_requests: ClassVar[bool] = False  # so the trainer keeps them for TRY_REPLAY
    shares_file_offsets: ClassVar[bool] = False  # between forked workers, as under torch

    @staticmethod
    def describe_place(job: Job, indices: Any, position: int) -> str:
        """Put into words the position that a worker has noted on the status page."""
        return "while preparing a batch"

    @staticmethod
    def fetch_in_process(job: Job, stats: Stats) -> Callable[[Any], Any] | None:
        """What makes a batch from indices when there are no workers. None keeps torch's."""
        return None

    @abc.abstractmethod
    def answer(self, request: messages.Request) -> messages.Answer: ...

    def work_ahead(  # noqa: B027
        self, waiting_orders: Callable[[], Iterable[messages.Order]], suspects: int
    ) -> None:
        """It may begin on waiting orders, once it has answered the first ``suspects`` requests."""

    def resume(self, resume: messages.Resume) -> messages.Ready:
        """Take on the state, before any request."""
        return messages.Ready(messages.RESUMED)

    def check(self) -> messages.Ready:
        """Make the check that RESUMED_UNCHECKED put off. It is called between two batches."""
        return messages.Ready(messages.RESUMED)

    def close(self) -> None:  # noqa: B027
        """Called when the worker exits."""
