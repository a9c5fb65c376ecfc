"""What the faults on files and on connections share: they lie in wait for a system call."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from loaderproof.linux.seccomp import Call
from loaderproof.model.action import Action, NotLandedError
from loaderproof.model.events import Fault, Hit, Missed, Unavailable
from loaderproof.model.job import Job

ONCE, BURST, FOR_GOOD = 1, 3, 0


def handle_calls(job: Job, handler: Callable[[Call], bool]) -> None:
    """Until the loop is over."""
    if job.calls.refusal:
        raise NotLandedError(Unavailable(f"it needs seccomp notification ({job.calls.refusal})"))
    over = threading.Event()
    job.calls.handlers.append(lambda call: not over.is_set() and handler(call))
    job.ongoing.callback(over.set)


@dataclass(frozen=True)
class DataFault(Action):
    times: int = ONCE
    path: str = ""  # a file, a folder or a server; with none, the data of the workload's habit
    spared: int = 0  # so many calls go through first
    needs = "seccomp"
    habit = "stored-data"

    def __post_init__(self) -> None:
        if min(self.times, self.spared) < 0:
            raise ValueError("a count can't be negative")


class Strikes:
    """Counts the hits of one fault. Only the first is recorded, as a flood would hide a hang."""

    def __init__(self, job: Job, fault: DataFault, handler: Callable[[Call], bool]) -> None:
        self.job, self.fault = job, fault
        self.file = ""  # the first that was hit
        self.count = -fault.spared
        self.end = 0  # of that file, if the fault moves it
        self.lock = threading.Lock()
        self.handler = handler

    def begin(self, missed: str) -> None:
        handle_calls(self.job, self.handler)
        self.job.ongoing.callback(lambda: None if self.file else self.job.record(Missed(missed)))

    def take(self, file: str, text: str, unit: str = "times in a row") -> bool:
        """Whether the fault hits this time."""
        with self.lock:
            self.count += 1
            if self.count == 1:
                times = self.fault.times
                extent = {FOR_GOOD: ", for good", ONCE: ""}.get(times, f", {times} {unit}")
                self.file = file
                self.job.record(Fault(text + extent, file=file))
                self.job.record(Hit())
            return 0 < self.count <= (self.fault.times or self.count)
