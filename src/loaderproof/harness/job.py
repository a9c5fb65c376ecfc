"""A running trial as the keeper and the faults see it: its processes, its clock and its events."""

import contextlib
import dataclasses
import os
import threading
import time
from collections.abc import Callable

from loaderproof.harness import effects
from loaderproof.harness.observe.clock import Clock
from loaderproof.harness.observe.tree import Tree
from loaderproof.harness.start.sandbox import Sandbox
from loaderproof.linux.procfs import Stat
from loaderproof.linux.seccomp import Trap
from loaderproof.model import events
from loaderproof.model.action import Visitor
from loaderproof.model.job import Process

_POLL_SECONDS, _LAZY_POLL_SECONDS = 0.003, 0.1
_AWAIT_SECONDS = 5.0
# A loader can warn and start workers for ever.
_NO_PROGRESS = (events.Log, events.WorkerStarted, events.Late)


class TrialOverError(Exception):
    """The trial ended while a step was still waiting."""


class TrialJob:
    """Implements ``model.job.Job``, which says what each member means."""

    def __init__(self, tree: Tree, sandbox: Sandbox, clock: Clock, seed: int, calls: Trap) -> None:
        self.tree = tree
        self.sandbox = sandbox
        self.clock = clock
        self.seed = seed
        self.group = tree.trainer or 0
        self.workers = tree.workers
        self.tmpdir = str(sandbox.tmpdir)
        self.data_folder = os.path.realpath(sandbox.root / effects.FOLDER)
        self.calls = calls
        self.blocked = tree.blocked
        self.held: list[Visitor] = []
        self.writer = 0
        self.ongoing = contextlib.ExitStack()
        self.events: list[events.Event] = []
        self.last_event = self.last_progress = clock.now
        self.over = threading.Event()
        self._kinds: set[type] = set()
        self._began = time.monotonic()

    @property
    def elapsed(self) -> float:
        return round(time.monotonic() - self._began, 4)

    @property
    def trainer(self) -> int:
        return self.tree.host or self.group

    def processes(self) -> list[Stat]:
        return self.tree.living()

    def of_subject(self) -> list[Stat]:
        return [stat for stat in self.tree.of_subject() if not stat.is_zombie]

    def threads_of(self, pid: int) -> list[Stat]:
        return self.tree.threads_of(pid)

    def is_busy(self) -> bool:
        return self.tree.is_busy(self.tree.living())

    def read(self, path: str) -> bytes:
        return self.tree.proc.read(path) or b""

    def send(self, process: Process, number: int) -> bool:
        if not isinstance(process, Stat):
            raise TypeError(f"{process!r} is not one of job.processes()")
        return self.tree.send(process, number)

    def send_to_group(self, number: int) -> bool:
        return self.tree.send_to_group(number)

    def mount(self, filesystem: str, path: str, options: str) -> None:
        self.sandbox.mount(filesystem, path, options)

    def record(self, event: events.Event) -> None:
        self.events.append(dataclasses.replace(event, time=self.elapsed))
        self._kinds.add(type(event))
        self.last_event = self.clock.now
        if not isinstance(event, _NO_PROGRESS):
            self.last_progress = self.clock.now

    def has(self, *kinds: type[events.Event]) -> bool:
        return not self._kinds.isdisjoint(kinds)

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
