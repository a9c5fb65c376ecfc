"""Spaces out optional work, so that it takes only a share of the time however slow it is."""

import time


class Budget:
    def __init__(self, share: float, *, free_seconds: float = 0, least_gap: float = 0) -> None:
        """Work that takes under ``free_seconds`` only has to wait for ``least_gap``."""
        self._share, self._free_seconds, self._least_gap = share, free_seconds, least_gap
        self._due = 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def spend(self, began: float) -> None:
        cost = time.monotonic() - began
        gap = cost / self._share if cost > self._free_seconds else 0
        self._due = began + max(gap, self._least_gap)
