"""A trial process's line to the keeper."""

import contextlib
import faulthandler
import json
import os
import socket
import traceback
from collections.abc import Iterable
from typing import Any

from loaderproof.harness import stacks
from loaderproof.harness.spec import ProbeSpec
from loaderproof.model import plain
from loaderproof.model.history import Event, Kind
from loaderproof.model.schedule import Point

_MAX_TEXT = 300
_MAX_DETAIL = 8000
_KEEPERS_POINTS = {("start", None), ("done", None), ("final", None)}
# A fork may unwind through its copy of the trainer's loop, as a worker does that is interrupted
# before it has begun. So these are open to any process, and all else to the trainer alone.
_ANYONES_KINDS: set[Kind] = {"ready", "worker", "own-child", "log", "fault", "missed"}
_ANYONES_POINTS: set[Point] = {"fork", "init", "sample"}


class Link:
    """Survives a fork as it is, and reconnects when it is unpickled in a spawned process."""

    def __init__(self, spec: ProbeSpec) -> None:
        self.spec = spec
        self._trainer: int | None = None
        steps = spec.trial.schedule.steps if spec.trial.schedule else ()
        self._points = {(step.point, step.index) for step in steps} | _KEEPERS_POINTS
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.connect(spec.address)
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

    def emit(
        self, kind: Kind, text: str = "", numbers: Iterable[int] = (), details: Iterable[str] = ()
    ) -> None:
        if kind in _ANYONES_KINDS or self.is_trainer:
            if kind == "log" and len(text) > _MAX_TEXT:
                details = [text[:_MAX_DETAIL]]  # a checker reads all of it
            cut = tuple(detail[-_MAX_DETAIL:] for detail in details)
            self._socket.send(plain.dumps(Event(kind, text[:_MAX_TEXT], tuple(numbers), cut)))

    def emit_error(self, error: BaseException) -> None:
        lines = str(error).strip().splitlines() or [""]
        # torch puts a worker's traceback in the message, with the cause at its end.
        gist = (
            lines[-1] if lines[0].startswith("Caught ") else f"{type(error).__name__}: {lines[0]}"
        )
        self.emit("error", gist, details=["".join(traceback.format_exception(error))])

    def stops_at(self, point: Point, index: int | None = None) -> bool:
        return (point, index) in self._points and (point in _ANYONES_POINTS or self.is_trainer)

    def reach(self, point: Point, index: int | None = None) -> str:
        """Wait until the keeper lets this process go on. Returns its errand, if it gives one."""
        if not self.stops_at(point, index):
            return ""
        try:
            reader, writer = os.pipe()
        except OSError:  # an earlier fault has used up the descriptors
            return ""
        try:
            socket.send_fds(self._socket, [json.dumps([point, index]).encode()], [writer])
            return os.read(reader, 256).decode().strip()
        finally:
            os.close(reader)
            os.close(writer)


_links: dict[str, Link] = {}


def connect(spec: ProbeSpec) -> Link:
    if spec.address not in _links:
        _links[spec.address] = Link(spec)
    return _links[spec.address]
