"""Lays a history out as a lane for each process. Positions are percent of its length."""

import bisect
import dataclasses
import itertools

from loaderproof.model import events
from loaderproof.model.history import History
from loaderproof.report import failure
from loaderproof.report.markup import capped

_MAX_LANES, _MAX_MARKS, _MAX_LABEL = 16, 150, 160
_LONGEST_SHARE, _NEVER_CUT_SECONDS = 0.1, 0.05  # for a stretch with no event
_ROUNDS, _NOTICEABLE, _TICK_PERCENT = 8, 1.5, 14
_STYLES: dict[type[events.Event], str] = {
    **dict.fromkeys((events.Batch, events.Reading, events.Update), "batch"),
    **dict.fromkeys((events.Fault, events.Missed, events.Unavailable, events.Absent), "fault"),
    **dict.fromkeys((events.Error, events.BadData, events.BadLayout, events.Late), "trouble"),
    **dict.fromkeys((events.Stall, events.Leak, events.Damage), "trouble"),
    events.Limit: "fault",
}


@dataclasses.dataclass(frozen=True)
class Mark:
    position: float
    style: str
    title: str


@dataclasses.dataclass
class Lane:
    label: str
    start: float
    end: float
    marks: dict[tuple[int, str], Mark] = dataclasses.field(default_factory=dict)

    @property
    def is_eventful(self) -> bool:
        return any(mark.style in ("fault", "trouble") for mark in self.marks.values())


@dataclasses.dataclass(frozen=True)
class Chart:
    lanes: list[Lane]
    left_out: int
    ticks: list[tuple[float, str]]
    cuts: list[tuple[float, float, str]]  # the stretches that are drawn shorter


class _Axis:
    """Long waits, as for imports or in a hang, are drawn short, so that the events can be seen."""

    def __init__(self, times: set[float]) -> None:
        self.times = sorted(times)
        gaps = [b - a for a, b in itertools.pairwise(self.times)]
        self._longest = sum(gaps)
        for _ in range(_ROUNDS):
            drawn = sum(min(gap, self._longest) for gap in gaps)
            self._longest = max(_LONGEST_SHARE * drawn, _NEVER_CUT_SECONDS)
        self._marks = [0, *itertools.accumulate(min(gap, self._longest) for gap in gaps)]

    def position(self, time: float) -> float:
        return round(100 * self._marks[bisect.bisect_left(self.times, time)] / self._marks[-1], 2)

    @property
    def cuts(self) -> list[tuple[float, float, str]]:
        return [
            (self.position(a), self.position(b), f"{b - a:.1f} s, drawn shorter")
            for a, b in itertools.pairwise(self.times)
            if b - a > _NOTICEABLE * self._longest
        ]

    @property
    def ticks(self) -> list[tuple[float, str]]:
        found = [(0.0, "0 s")]
        for time in self.times:
            if (
                found[-1][0] + _TICK_PERCENT
                <= (at := self.position(time))
                <= 100 - _TICK_PERCENT / 2
            ):
                found.append((at, f"{time:.2f} s"))
        return found


def _pids_of(event: events.Event, trainer: int) -> tuple[int, ...]:
    """0 is the harness."""
    if isinstance(event, events.Fault):
        return (0, *(event.victims or [event.pid]))
    return (trainer,) if isinstance(event, events.Exit) else (event.pid,)


def chart(history: History) -> Chart:
    told, workers = failure.worth_telling(history), failure.worker_names(history)
    seen = (time for life in history.lives for time in (life.first_seen, life.last_seen))
    axis = _Axis({0, 0.001, *seen, *(event.time for event in told)})
    position = axis.position
    lanes = {0: Lane("harness", 0, 0)}
    for life in history.lives:
        label = workers.get(life.pid, f"{life.role} (pid {life.pid}, {life.name})")
        lanes[life.pid] = Lane(
            capped(label, _MAX_LABEL), position(life.first_seen), position(life.last_seen)
        )
    trainer = history.lives[0].pid if history.lives else 0
    for event in told:
        at, style = position(event.time), _STYLES.get(type(event), "event")
        title = capped(f"{event.time:.3f} s: {failure.describe(event, workers)}", _MAX_LABEL)
        for pid in _pids_of(event, trainer):
            # One that ended between two of the keeper's looks is known only by its events.
            lane = lanes.setdefault(pid, Lane(workers.get(pid, f"pid {pid}"), at, at))
            if pid:
                lane.start, lane.end = min(lane.start, at), max(lane.end, at)
            if len(lane.marks) < _MAX_MARKS or style in ("fault", "trouble"):
                lane.marks.setdefault((int(2 * at), style), Mark(at, style, title))
    by_interest = sorted(lanes, key=lambda p: p not in (0, trainer) and not lanes[p].is_eventful)
    shown = [lanes[pid] for pid in sorted(by_interest[:_MAX_LANES])]
    return Chart(shown, len(lanes) - len(shown), axis.ticks, axis.cuts)
