"""A trial process's line to the keeper."""

import contextlib
import dataclasses
import faulthandler
import json
import os
import socket
import traceback
from typing import Any

from loaderproof.harness.observe import stacks
from loaderproof.harness.spec import ProbeSpec
from loaderproof.linux import privileges
from loaderproof.model import events, plain
from loaderproof.model.action import Inside, Point, perform

_MAX_TEXT = 300
_MAX_DETAIL = 8000
_KEEPERS_POINTS = {("start", None), ("done", None), ("final", None)}
# A fork may unwind through its copy of the trainer's loop, as a worker does that is interrupted
# before it has begun. So these are open to any process, and all else to the trainer alone.
_ANYONES_EVENTS = (
    events.Ready,
    events.WorkerStarted,
    events.OwnChild,
    events.Log,
    events.Fault,
    events.Missed,
    events.Unavailable,
    events.Absent,
)
_ANYONES_POINTS: set[Point] = {"fork", "init", "sample"}


class Link:
    """Survives a fork as it is, and reconnects when it is unpickled in a spawned process."""

    def __init__(self, spec: ProbeSpec) -> None:
        self.spec = spec
        self.cleanup = contextlib.ExitStack()  # of what faults have left in this process
        self._trainer: int | None = None
        self.steps = spec.trial.schedule.steps if spec.trial.schedule else ()
        self._points = {(step.point, step.index) for step in self.steps} | _KEEPERS_POINTS
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.connect(spec.address)
        privileges.let_trace(spec.keeper)  # whose py-spy is no ancestor of ours
        with contextlib.suppress(PermissionError):
            dumps = os.open(spec.stacks_file, os.O_WRONLY | os.O_APPEND)
            faulthandler.register(stacks.DUMP_SIGNAL, dumps, all_threads=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return connect, (self.spec,)

    def become_trainer(self) -> None:
        self._trainer = os.getpid()

    @property
    def is_trainer(self) -> bool:
        return os.getpid() == self._trainer

    def tell(self, event: events.Event) -> None:
        if isinstance(event, events.Note):  # a checker reads all of what the subject has logged
            most = _MAX_DETAIL if isinstance(event, events.Log) else _MAX_TEXT
            event = dataclasses.replace(event, text=event.text[:most])
        if isinstance(event, _ANYONES_EVENTS) or self.is_trainer:
            self._socket.send(plain.dumps(event))

    def tell_error(self, error: BaseException) -> None:
        lines = str(error).strip().splitlines() or [""]
        # torch puts a worker's traceback in the message, with the cause at its end.
        is_wrapped = lines[0].startswith("Caught ")
        gist = lines[-1] if is_wrapped else f"{type(error).__name__}: {lines[0]}"
        stack = "".join(traceback.format_exception(error))[-_MAX_DETAIL:]
        self.tell(events.Error(gist, gist.partition(":")[0][:_MAX_TEXT], stack))

    def stops_at(self, point: Point, index: int | None = None) -> bool:
        return (point, index) in self._points and (point in _ANYONES_POINTS or self.is_trainer)

    def reach(
        self, point: Point, index: int | None = None, sample: dict[str, Any] | None = None
    ) -> None:
        """Wait until the keeper lets this process go on, and perform what it hands over."""
        if not self.stops_at(point, index):
            return
        try:
            reader, writer = os.pipe()
        except OSError:  # an earlier fault has used up the descriptors
            return
        try:
            socket.send_fds(self._socket, [json.dumps([point, index]).encode()], [writer])
            answer = os.read(reader, 1 << 16)
        finally:
            os.close(reader)
            os.close(writer)
        perform(answer, self.steps, Inside(self.tell, self.cleanup, sample or {}))


_links: dict[str, Link] = {}


def connect(spec: ProbeSpec) -> Link:
    if spec.address not in _links:
        _links[spec.address] = Link(spec)
    return _links[spec.address]
