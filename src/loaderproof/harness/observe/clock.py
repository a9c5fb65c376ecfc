"""Deadlines that a busy machine does not trip.

A deadline counts *idle* time: time in which no thread of the trial wanted a core. Work, and waiting
for a core, are free, which is what puts every limit on top of the cost of starting and exiting. A
subject that spins is caught by a second, generous limit on wall time, sized from a measured floor.
"""

import dataclasses
import time

from loaderproof.model import bounds

_WARM_UP_SECONDS = 60
_TRACING_SLOWDOWN = 5  # on a busy machine, where each system call waits twice for a core
_MAX_TICK = 0.25  # a longer gap means that the keeper itself was not running


@dataclasses.dataclass(frozen=True)
class Moment:
    idle: float
    wall: float

    def __add__(self, other: "Moment") -> "Moment":
        return Moment(self.idle + other.idle, self.wall + other.wall)

    def __sub__(self, other: "Moment") -> "Moment":
        return Moment(self.idle - other.idle, self.wall - other.wall)


class Clock:
    def __init__(self, floor: float) -> None:
        self.now = Moment(0, 0)
        self._base_allowance = 15 + 10 * floor
        self.allowance = self._base_allowance + _WARM_UP_SECONDS
        self._last = time.monotonic()

    def end_warm_up(self, *, is_traced: bool = False) -> None:
        """Its cost is part of the floor: a subject that spawns pays it again in each epoch."""
        slowdown = _TRACING_SLOWDOWN if is_traced else 1
        self.allowance = self._base_allowance + 3 * slowdown * self.now.wall

    def tick(self, busy: bool) -> None:
        last, self._last = self._last, time.monotonic()
        elapsed = min(self._last - last, _MAX_TICK)
        self.now += Moment(0 if busy else elapsed, elapsed)

    def has_passed(self, seconds: float, since: Moment, grace: float = 0) -> bool:
        waited = self.now - since
        return bounds.has_passed(waited.idle, waited.wall, seconds, grace, self.allowance)
