"""Turns a tree's CPU ticks into a rate."""

import dataclasses
import os
import time

from loaderproof.linux.procfs import Stat

_MIN_TICKS = 5  # over a shorter time the rate is mostly rounding


def _now_in_ticks() -> float:
    """On the scale of a process's start time."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK")


@dataclasses.dataclass(frozen=True)
class _Reading:
    ticks: float
    tree: dict[tuple[int, int], Stat]  # by pid and start time


def _used_between(before: _Reading, after: _Reading) -> tuple[dict[tuple[int, int], int], int]:
    """By each process itself, and by those that have ended meanwhile."""
    own, reaped, departed = {}, 0, 0
    for key, stat in after.tree.items():
        earlier = before.tree.get(key)
        if earlier is None and before.tree and stat.start_ticks < int(before.ticks):
            continue  # it was hidden, so we can't tell when it used its time
        own[key] = max(stat.cpu_ticks - (earlier.cpu_ticks if earlier else 0), 0)
        reaped += stat.reaped_cpu_ticks - (earlier.reaped_cpu_ticks if earlier else 0)
    for key in before.tree.keys() - after.tree.keys():
        departed += before.tree[key].cpu_ticks + before.tree[key].reaped_cpu_ticks
    # A parent is credited with a reaped child's whole life, part of which was counted before.
    return own, max(reaped - departed, 0)


class CpuMeter:
    def __init__(self) -> None:
        self._reading: _Reading | None = None
        self._percent: float | None = None
        self.by_process: dict[tuple[int, int], float] = {}  # each one's own, over the same time

    def update(self, tree: list[Stat]) -> float | None:
        """Percent of one core since the last update; the first time, since the root started."""
        if not tree:
            return None
        before = self._reading or _Reading(tree[0].start_ticks, {})
        now = _Reading(_now_in_ticks(), {stat.identity: stat for stat in tree})
        if now.ticks - before.ticks >= _MIN_TICKS:
            (own, ended), scale = _used_between(before, now), 100 / (now.ticks - before.ticks)
            self._percent = (sum(own.values()) + ended) * scale
            self.by_process = {key: ticks * scale for key, ticks in own.items()}
            self._reading = now
        elif self._reading is None:
            self._reading = now
        return self._percent
