"""The probe's part in a sweep: it follows the lines that the subject runs.

For ``interrupt`` it counts them and sends the SIGINT. For the sweeps of system calls, which the
keeper carries out, it only shows where each thread is.

An exception that a trace function raised would land between any two lines, even where Python never
handles a signal, such as ahead of a ``try``. So the signal is real, and comes after that function's
last bytecode. Python then raises it exactly where it would have for a user.

Standalone scripts carry this source.
"""

import atexit
import collections
import functools
import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from loaderproof.faults.interrupts import InterruptWhenDropped
from loaderproof.harness.inject.lineboard import Lineboard
from loaderproof.model.events import Event, Fault, Hit, Sites
from loaderproof.model.schedule import Pinpoint

_STDLIB = sysconfig.get_path("stdlib") + os.sep
_SITES_PER_EVENT = 200


@functools.cache
def _short(path: str) -> str:
    roots = [root + os.sep for root in sys.path if path.startswith(root + os.sep)]
    return path.removeprefix(max(roots, key=len, default=""))


@functools.cache
def _is_standard(path: str) -> bool:
    return path.startswith("<") or (path.startswith(_STDLIB) and "-packages" not in path)


class OwnCode(NamedTuple):
    """What a trial or a script adds to the trainer, as opposed to the subject's code."""

    paths: tuple[str, ...]  # of its files or folders
    loop: tuple[str, ...]  # the names of the functions that call the subject or drop it
    habits: str = ""  # their folder, if the workload has any

    def site_of(self, frame: FrameType | None) -> str:
        """A line of the standard library comes with the one that called for it. Empty for ours."""
        inner = ""
        while frame:
            path = frame.f_code.co_filename
            if path.startswith(self.paths):
                return ""
            line = f"{_short(path)}:{frame.f_lineno}"
            if not _is_standard(path):
                return f"{line} > {inner}" if inner else line
            inner, frame = inner or line, frame.f_back
        return inner

    def is_in_a_habit(self, frame: FrameType | None) -> bool:
        """What a habit calls is its own doing. The plain collation passes only through ``base``."""
        callers = traceback.walk_stack(frame) if frame and self.habits else ()
        paths = (caller.f_code.co_filename for caller, _ in callers)
        return any(path.startswith(self.habits) and not path.endswith("base.py") for path in paths)

    def is_the_subjects(self, frame: FrameType) -> bool:
        """Its code is what the loop's own lines call, directly or by dropping an object."""
        caller: FrameType | None = frame
        while caller and not caller.f_code.co_filename.startswith(self.paths):
            caller = caller.f_back
        return caller is not frame and caller is not None and caller.f_code.co_name in self.loop


class LineSweep:
    def __init__(
        self,
        pinpoint: Pinpoint | None,
        own: OwnCode,
        tell: Callable[[Event], object],
        lines_file: str,
    ) -> None:
        self.phase = ""
        self._pinpoint, self._own, self._tell = pinpoint, own, tell
        self._trainer = os.getpid()
        self._visits: collections.Counter[str] = collections.Counter()
        self._thread = threading.local()
        if self._pinpoint and self._pinpoint.is_at_a_call:
            self._board = Lineboard(lines_file)  # now, or it would count as a leak
            self._board.show(threading.get_native_id(), b"")

    def begin(self) -> None:
        if self._pinpoint and self._pinpoint.kind == "interrupt":
            sys.settrace(self._on_call)
        elif self._pinpoint and self._pinpoint.is_at_a_call:
            os.register_at_fork(
                before=self._hush, after_in_parent=self._identify, after_in_child=self._identify
            )
            threading.settrace(self._show)
            sys.settrace(self._show)

    def join(self) -> None:
        """In a worker that is no fork of the trainer, and so has not inherited the tracing."""
        if self._pinpoint and self._pinpoint.is_at_a_call:
            self.begin()
            atexit.register(sys.settrace, None)  # Python is about to clear this module's globals
            for frame, _ in traceback.walk_stack(sys._getframe()):
                frame.f_trace = self._show

    def end(self) -> None:
        if self._pinpoint and self._pinpoint.kind == "interrupt":
            sys.settrace(None)
            sites = list(self._visits.items())
            for start in range(0, 0 if self._pinpoint.site else len(sites), _SITES_PER_EVENT):
                self._tell(Sites(dict(sites[start : start + _SITES_PER_EVENT])))

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        return (
            self._on_line if self._own.is_the_subjects(frame) and self._own.site_of(frame) else None
        )

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        if event != "line":
            return self._on_line
        if os.getpid() != self._trainer:
            return sys.settrace(None)
        site = f"{self.phase}: {self._own.site_of(frame)}"
        self._visits[site] += 1
        assert self._pinpoint
        if (site, self._visits[site]) != (self._pinpoint.site, self._pinpoint.visit):
            return self._on_line
        sys.settrace(None)
        self._tell(Fault(f"SIGINT in {site}", signal="SIGINT", target="trainer"))
        self._tell(Hit())
        _ = InterruptWhenDropped()
        return None

    def _hush(self) -> None:
        """Until it has its own id, a fork would write to its parent's slot."""
        self._thread.id = 0

    def _identify(self) -> None:
        self._thread.id = threading.get_native_id()

    def _show(self, frame: FrameType, event: str, _: object) -> Any:
        if frame.f_code is LineSweep._hush.__code__:
            return None
        if not hasattr(self._thread, "id"):
            self._identify()
        if thread := self._thread.id:
            running = frame.f_back if event == "return" else frame
            site = "" if self._own.is_in_a_habit(running) else self._own.site_of(running)
            self._board.show(thread, site.encode(errors="replace"))
        return self._show
