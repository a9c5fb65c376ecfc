"""Tells the runs in a log apart, and keeps what a summary needs of each, in constant memory."""

import dataclasses
import itertools
from typing import NamedTuple

from loaderproof.monitor import fields
from loaderproof.monitor.fields import Reading
from loaderproof.monitor.summary import Summary

_MAX_POINTS = 512
_LEAST_POINTS = 12
_LEAST_GROWTH, _LEAST_GROWTH_BYTES = 0.05, 16 << 20
# A line from before runs were named begins a new one after such a gap.
_GAP_SECONDS, _GAP_INTERVALS = 5.0, 5


def bound_of(reading: Reading) -> int:
    """Older logs don't say, but they do say how many of the processes had a PSS."""
    totals = reading.totals
    counted, with_pss = (totals.get(f"{kind}_bytes_processes", 0) for kind in ("memory", "pss"))
    usual = fields.UPPER_BOUND if counted > max(with_pss, 1) else 0
    return int(totals.get("memory_bound", usual))


def memory_by_role(reading: Reading) -> tuple[float, float]:
    """Of the trainer with its other processes, and of the workers. They add up to the total."""
    total = reading.totals.get("memory_bytes", 0)
    others = (row for row in reading.per_process if row.get("role") != "worker")
    # In older logs, a process that was newer than the total has an RSS that is no part of it.
    kinds = ("pss", "rss") if bound_of(reading) == fields.UPPER_BOUND else ("pss",)
    trainer = sum(row.get("memory_bytes", 0) for row in others if row.get("memory_kind") in kinds)
    trainer = min(trainer, total) if reading.totals.get("workers") else total
    return trainer, total - trainer


class Growth(NamedTuple):
    bytes_a_second: float  # 0 if it is flat
    latest: float


@dataclasses.dataclass(eq=False)
class Run:
    first: Reading
    summary: Summary = dataclasses.field(default_factory=Summary)
    peak: Reading | None = None  # of memory, among the samples that are no upper bound
    loose_peak: Reading | None = None  # and among those that are
    loose_samples: int = 0
    interval: float = 0  # the longest so far
    _points: list[tuple[float, float]] = dataclasses.field(default_factory=list)

    def add(self, reading: Reading) -> None:
        if latest := self.summary.latest:
            self.interval = max(self.interval, reading.time - latest.time)
        self.summary.add(reading)
        if (memory := reading.totals.get("memory_bytes")) is None:
            return
        if bound_of(reading) == fields.UPPER_BOUND:
            self.loose_samples += 1
            self.loose_peak = _higher(self.loose_peak, reading)
            if self.peak:
                return
        else:
            if not self.peak:
                self._points.clear()
            self.peak = _higher(self.peak, reading)
        self._note_point(reading.time, memory)

    def _note_point(self, time: float, memory: float) -> None:
        """Each point is the highest of its stretch, since workers come and go."""
        points = self._points
        stretch = (time - self.first.time) / _MAX_POINTS
        if points and time - points[-1][0] < stretch:
            points[-1] = points[-1][0], max(points[-1][1], memory)
        else:
            points.append((time, memory))
        if len(points) > 2 * _MAX_POINTS:
            pairs = zip(points[::2], points[1::2], strict=False)
            self._points = [(one[0], max(one[1], other[1])) for one, other in pairs]

    @property
    def growth(self) -> Growth | None:
        """Over the last three quarters, since any job grows at first. None if it is too short."""
        if len(points := self._points) < _LEAST_POINTS or points[-1][0] <= points[0][0]:
            return None
        began, quarter = points[0][0], (points[-1][0] - points[0][0]) / 4
        parts = itertools.groupby(points, lambda point: min((point[0] - began) // quarter, 3))
        peaks = [max(memory for _, memory in part) for _, part in parts][1:]
        if len(peaks) != 3:
            return None
        least = max(_LEAST_GROWTH * peaks[0], _LEAST_GROWTH_BYTES)
        is_growing = all(b - a > least / 4 for a, b in itertools.pairwise(peaks))
        gain = peaks[2] - peaks[0]
        return Growth(gain / (2 * quarter) if is_growing and gain > least else 0, peaks[2])

    def is_continued_by(self, reading: Reading) -> bool:
        latest = self.summary.latest
        assert latest is not None
        if reading.run is not None:
            return True
        counts = [each.totals.get("read_bytes", 0) for each in (reading, latest)]
        gap, is_second = reading.time - latest.time, self.summary.count < 3
        # The root's count includes its ended children's, so in one run it never falls far.
        has_restarted = 0 < counts[0] < counts[1] / 2 and gap > _GAP_INTERVALS * self.interval
        is_late = gap > max(_GAP_SECONDS, _GAP_INTERVALS * self.interval) and not is_second
        return not (has_restarted or is_late or gap < 0)


def _higher(one: Reading | None, other: Reading) -> Reading:
    return max(one or other, other, key=lambda reading: reading.totals["memory_bytes"])


class Runs:
    """Several monitors may write to one log at the same time."""

    def __init__(self) -> None:
        self.all: list[Run] = []
        self._open: dict[tuple[int, float | None], Run] = {}

    def add(self, reading: Reading) -> Run:
        run = self._open.get(key := (reading.pid, reading.run))
        if not (run and run.is_continued_by(reading)):
            run = self._open[key] = Run(reading)
            self.all.append(run)
        run.add(reading)
        return run
