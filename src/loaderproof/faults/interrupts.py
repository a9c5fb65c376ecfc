"""Ctrl+C at an exact place in the subject's code."""

import functools
import itertools
import os
import signal
import sys
import traceback
from types import FrameType

from loaderproof.linux.libc import libc
from loaderproof.model.action import Inside, InsideAction
from loaderproof.model.events import Fault

_sites_tried: set[str] = set()


class InterruptWhenDropped:
    """Sends SIGINT after the last line of the hook that holds it, so the subject's code gets it."""

    __del__ = staticmethod(functools.partial(libc["raise"], int(signal.SIGINT)))


def _lowest_free_descriptor() -> int:
    os.close(number := os.dup(0))
    return number


def _site_of(frames: list[FrameType]) -> str:
    """The innermost line, and the one outside the standard library that called for it."""
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames)
    caller = next((n for n, name in enumerate(packages) if name not in sys.stdlib_module_names), 0)
    lines = (
        f"{os.path.basename(f.f_code.co_filename)}:{f.f_lineno}"
        for f in (frames[caller], frames[0])
    )
    return " > ".join(dict.fromkeys(lines))


class InterruptOpenings(InsideAction):
    """Ctrl+C just as the subject has opened a descriptor, at a line that has not had one yet."""

    def perform(self, inside: Inside) -> None:
        trainer, free = os.getpid(), _lowest_free_descriptor()
        loop = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        own_files = {frame.f_code.co_filename for frame in loop}

        def look(frame: FrameType, *_: object) -> None:
            nonlocal free
            if os.getpid() != trainer:
                return sys.setprofile(None)
            before, free = free, _lowest_free_descriptor()
            if free <= before:
                return None
            # The subject's code is what the training loop itself has called.
            stack = [caller for caller, _ in traceback.walk_stack(frame)]
            theirs = list(
                itertools.takewhile(lambda f: f.f_code.co_filename not in own_files, stack)
            )
            if (
                theirs
                and stack[len(theirs)] in loop
                and (site := _site_of(theirs)) not in _sites_tried
            ):
                sys.setprofile(None)
                _sites_tried.add(site)
                inside.tell(Fault(f"SIGINT in {site}", signal="SIGINT", target="trainer"))
                _interrupt = InterruptWhenDropped()
            return None

        sys.setprofile(look)
