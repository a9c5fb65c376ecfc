"""What the keeper and the nemesis share: the trial's processes, its clock and its record."""

import contextlib
import dataclasses
import os
import threading
import time
from collections.abc import Callable, Iterable

from loaderproof.harness.clock import Clock, Moment
from loaderproof.harness.sandbox import Sandbox
from loaderproof.harness.tree import Tree
from loaderproof.model.history import Event, Kind

_POLL_SECONDS, _LAZY_POLL_SECONDS = 0.003, 0.1
_AWAIT_SECONDS = 5.0
_QUIET_POLLS = 4
_SPINNING_SECONDS = 3.0


class TrialOverError(Exception):
    """The trial ended while a step was still waiting."""


@dataclasses.dataclass
class Visitor:
    """A process that waits at a point until it reads a line from its pipe."""

    pid: int
    pipe: int | None

    def release(self, errand: str = "") -> None:
        if self.pipe is not None:
            with contextlib.suppress(ConnectionError):
                os.write(self.pipe, errand.encode() + b"\n")
            os.close(self.pipe)
            self.pipe = None


@dataclasses.dataclass(frozen=True)
class Deadline:
    until: str  # the kind of event that meets it
    seconds: float
    since: Moment


class Stage:
    def __init__(self, tree: Tree, sandbox: Sandbox, clock: Clock) -> None:
        self.tree = tree
        self.sandbox = sandbox
        self.clock = clock
        self.events: list[Event] = []
        self.kinds_seen: set[str] = set()
        self.last_event = self.last_progress = clock.now
        self.deadlines: list[Deadline] = []
        self.held: list[Visitor] = []
        self.over = threading.Event()
        self._began = time.monotonic()

    @property
    def elapsed(self) -> float:
        return round(time.monotonic() - self._began, 4)

    def record(
        self, kind: Kind, text: str = "", details: Iterable[str] = (), numbers: Iterable[int] = ()
    ) -> None:
        self.add(Event(kind, text, tuple(numbers), tuple(details)))

    def record_delay(self, text: str, seconds: float) -> None:
        self.record("late", text, numbers=[round(1000 * seconds)])

    def add(self, event: Event) -> None:
        self.events.append(dataclasses.replace(event, time=self.elapsed))
        self.kinds_seen.add(event.kind)
        self.last_event = self.clock.now
        if event.kind not in ("log", "worker", "late"):  # a loader can warn and respawn for ever
            self.last_progress = self.clock.now

    def wait_until(
        self, condition: Callable[[], object], seconds: float = _AWAIT_SECONDS, grace: float = 0
    ) -> bool:
        """Poll for a state of other processes that the kernel offers no way to wait on."""
        since = self.clock.now
        while not condition():
            if self.clock.has_passed(seconds, since, grace):
                return False
            # The longer nothing has happened, the less it matters just when something does.
            idle = self.clock.now.idle - since.idle
            if self.over.wait(min(max(idle / 20, _POLL_SECONDS), _LAZY_POLL_SECONDS)):
                raise TrialOverError
        return True

    def wait_while_busy(self, is_busy: Callable[[], bool]) -> bool:
        """Until it has been false several times running; or, if the subject spins, for a while."""
        calm, since = 0, self.clock.now

        def has_settled() -> bool:
            nonlocal calm
            calm = 0 if is_busy() else calm + 1
            silent_for = self.clock.now.wall - max(since.wall, self.last_progress.wall)
            return calm >= _QUIET_POLLS or silent_for > _SPINNING_SECONDS

        return self.wait_until(has_settled)

    def wait_for_quiet(self) -> bool:
        return self.wait_while_busy(lambda: self.tree.is_busy(self.tree.living()))
