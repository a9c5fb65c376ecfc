"""Sums readings up as they come, in constant memory."""

import dataclasses

from loaderproof.monitor import fields
from loaderproof.monitor.fields import Reading

_LEAST_WEIGHT = 1e-6
GAUGES = tuple(
    name
    for name in fields.OF_THE_TREE
    if name not in (*fields.COUNTERS, "pss_age_seconds", "memory_bound")
    and not name.endswith("_processes")
)


@dataclasses.dataclass
class _Series:
    peak: float
    weighted: float = 0
    weight: float = 0


class Summary:
    def __init__(self) -> None:
        self.latest: Reading | None = None
        self.count = 0
        self.seconds = 0.0
        self._bound: float | None = None  # of the sample with the most memory
        self._series: dict[str, _Series] = {}

    def add(self, reading: Reading) -> None:
        elapsed = max(reading.time - self.latest.time, 0) if self.latest else 0
        self.count += 1
        self.seconds += elapsed
        self.latest = reading
        peak = self._series.get("memory_bytes")
        if reading.totals.get("memory_bytes", -1) > (peak.peak if peak else -1):
            self._bound = reading.totals.get("memory_bound")
        for name, value in reading.totals.items():
            series = self._series.setdefault(name, _Series(value))
            series.peak = max(series.peak, value)
            series.weighted += value * (elapsed + _LEAST_WEIGHT)
            series.weight += elapsed + _LEAST_WEIGHT

    def figures(self) -> dict[str, int | float | None]:
        figures: dict[str, int | float | None] = {"samples": self.count, "seconds": self.seconds}
        for name in GAUGES:
            series = self._series.get(name)
            figures[f"{name}_mean"] = series.weighted / series.weight if series else None
            figures[f"{name}_max"] = series.peak if series else None
        figures["memory_bound"] = self._bound
        for name in fields.COUNTERS:
            series = self._series.get(name)
            figures[name] = series.peak if series else None
        return figures
