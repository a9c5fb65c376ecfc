"""Lays a history out as a lane for each process. Positions are percent of its length."""

import dataclasses
import math

from loaderproof.model import events
from loaderproof.model.history import History
from loaderproof.report import failure
from loaderproof.report.markup import capped

_MAX_LANES, _MAX_MARKS, _MAX_LABEL = 16, 150, 160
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


def _ticks(seconds: float) -> list[tuple[float, str]]:
    power = 10.0 ** math.floor(math.log10(seconds / 4))
    step = next(power * n for n in (1, 2, 5, 10) if seconds / (power * n) <= 8)
    times = [n * step for n in range(int(0.95 * seconds / step) + 1)]
    return [(round(100 * time / seconds, 2), f"{time:g} s") for time in times]


def _pids_of(event: events.Event, trainer: int) -> tuple[int, ...]:
    """0 is the harness."""
    if isinstance(event, events.Fault):
        return (0, *(event.victims or [event.pid]))
    return (trainer,) if isinstance(event, events.Exit) else (event.pid,)


def chart(history: History) -> Chart:
    seconds = max(history.seconds, 0.001)

    def position(time: float) -> float:
        return round(100 * time / seconds, 2)

    lanes = {0: Lane("harness", 0, 0)}
    for life in history.lives:
        label = capped(f"{life.role} {life.pid} ({life.name})", _MAX_LABEL)
        lanes[life.pid] = Lane(label, position(life.first_seen), position(life.last_seen))
    trainer = history.lives[0].pid if history.lives else 0
    for event in failure.worth_telling(history):
        at, style = position(event.time), _STYLES.get(type(event), "event")
        title = capped(f"{event.time:.3f} s: {failure.describe(event)}", _MAX_LABEL)
        for pid in _pids_of(event, trainer):
            # One that ended between two of the keeper's looks is known only by its events.
            role = "worker" if isinstance(event, events.WorkerStarted) else "process"
            lane = lanes.setdefault(pid, Lane(f"{role} {pid}", at, at))
            if pid:
                lane.start, lane.end = min(lane.start, at), max(lane.end, at)
            if len(lane.marks) < _MAX_MARKS or style in ("fault", "trouble"):
                lane.marks.setdefault((int(2 * at), style), Mark(at, style, title))
    by_interest = sorted(lanes, key=lambda p: p not in (0, trainer) and not lanes[p].is_eventful)
    shown = [lanes[pid] for pid in sorted(by_interest[:_MAX_LANES])]
    return Chart(shown, len(lanes) - len(shown), _ticks(seconds))
