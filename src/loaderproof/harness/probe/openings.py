"""Sends Ctrl+C just as the subject has opened a descriptor: once an epoch, each at a new line."""

import os
import sys
from types import FrameType

from loaderproof.harness.probe import lines
from loaderproof.harness.probe.link import Link


def _lowest_free_descriptor() -> int:
    os.close(number := os.dup(0))
    return number


class Openings:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._trainer = os.getpid()
        self._tried: set[str] = set()
        self._free = 0

    def await_next(self) -> None:
        self._free = _lowest_free_descriptor()
        sys.setprofile(self._look)

    def _look(self, frame: FrameType, *_: object) -> None:
        if os.getpid() != self._trainer:
            return sys.setprofile(None)
        before, self._free = self._free, _lowest_free_descriptor()
        if self._free <= before or not lines.is_the_subjects(frame):
            return None
        if (site := lines.site_of(frame)) in self._tried:
            return None
        sys.setprofile(None)
        self._tried.add(site)
        self._link.emit("fault", f"SIGINT in {site}", details=("SIGINT", "trainer"))
        _interrupt = lines.InterruptWhenDropped()
        return None
