"""What was seen in one trial."""

import dataclasses
from typing import Literal

Kind = Literal[
    # From the probe, inside the trial:
    "ready",
    "worker",  # this process fetches samples
    "own-child",  # this process is the workload's, not the subject's
    "epoch",  # one begins
    "batch",  # numbers: its indices; text: a digest of its random draws
    "hidden-state",  # text: a digest of what, in that batch, depends on state that no loader sees
    "epoch-end",  # the iterator said that there is no more
    "bad-data",  # text: what is wrong
    "bad-layout",  # the values are right, but not laid out as torch's loader does; text: how
    "reading",  # the monitor returned
    "saving",
    "saved",
    "log",  # through logging or warnings
    "error",  # text: its last line; details: the traceback
    "interrupted",  # KeyboardInterrupt reached the trainer
    "done",
    "exiting",
    "sites",  # details: where a sweep could inject, each as "VISITS SITE"
    "seen",  # by a program; numbers: which one; text: when; details: see ``model/observation.py``
    # About faults:
    "fault",  # one landed; details: the signal and its target, if any; numbers: whom it hit
    "hit",  # it was the schedule's pinpoint
    "released",  # samples that were held may go on; numbers: their workers
    "missed",  # one did not land
    "unavailable",  # one can't be injected on this machine
    "absent",  # the subject lacks its target
    # From the keeper, outside:
    "stall",  # details: a stack for each process
    "leak",  # text: of what; details: the items
    "late",  # something came right, but not promptly; numbers: after how many milliseconds
    "limit",  # the trial was ended at a limit of the harness's; text: which
    "cut",  # numbers: how many bytes of stderr were scanned and not kept
    "damage",  # a habit's unfinished work; text: its kind; details: the item; numbers: whose it is
    "exit",  # numbers: the trainer's status, negative for a signal
]


@dataclasses.dataclass(frozen=True)
class Event:
    kind: Kind
    text: str = ""
    numbers: tuple[int, ...] = ()
    details: tuple[str, ...] = ()
    pid: int = 0
    time: float = 0  # seconds since the trial began


@dataclasses.dataclass(frozen=True)
class Life:
    """A process, as far as the keeper saw it. It looks fifty times a second."""

    pid: int
    role: str
    name: str
    first_seen: float
    last_seen: float


@dataclasses.dataclass(frozen=True)
class History:
    events: tuple[Event, ...]
    stderr: str = ""
    lives: tuple[Life, ...] = ()

    @property
    def seconds(self) -> float:
        times = [event.time for event in self.events] + [life.last_seen for life in self.lives]
        return max(times, default=0)

    def of(self, *kinds: Kind) -> list[Event]:
        return [event for event in self.events if event.kind in kinds]

    @property
    def status(self) -> int | None:
        """The trainer's, negative for a signal. None if it did not end by itself."""
        return next((n for event in self.of("exit") for n in event.numbers), None)

    def before(self, *kinds: Kind) -> "History":
        """The events ahead of the first of these kinds; all, if there is none."""
        found = (n for n, event in enumerate(self.events) if event.kind in kinds)
        return History(self.events[: next(found, None)])

    def signals_sent(self, name: str) -> list[Event]:
        """The faults that sent this signal to the trainer."""
        return [e for e in self.of("fault") if e.details in ((name, "trainer"), (name, "group"))]
