"""What was seen in one trial."""

import dataclasses
from typing import TypeVar

from loaderproof.model.events import Event, Exit, Fault, Restarted

E = TypeVar("E", bound=Event)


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

    def of(self, *kinds: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kinds)]

    def has(self, *kinds: type[Event]) -> bool:
        return any(isinstance(event, kinds) for event in self.events)

    @property
    def status(self) -> int | None:
        """The trainer's, negative for a signal. None if it did not end by itself."""
        return next((event.status for event in self.of(Exit)), None)

    @property
    def faulty_file(self) -> str:
        """The file or URL that a storage fault has hit, if one has."""
        return next((fault.file for fault in self.of(Fault) if fault.file), "")

    def before(self, *kinds: type[Event]) -> "History":
        """The events ahead of the first of these kinds; all, if there is none."""
        found = (n for n, event in enumerate(self.events) if isinstance(event, kinds))
        return History(self.events[: next(found, None)])

    def runs(self) -> list["History"]:
        """Its events, split wherever the program was started again."""
        found: list[list[Event]] = [[]]
        for event in self.events:
            found.append([]) if isinstance(event, Restarted) else found[-1].append(event)
        return [History(tuple(events)) for events in found]

    def signals_sent(self, *names: str) -> list[Fault]:
        """The faults that sent one of these signals to the trainer."""
        return [e for e in self.of(Fault) if e.signal in names and e.target in ("trainer", "group")]
