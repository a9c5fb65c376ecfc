"""Spaces out a chore, so that however slow it is it takes only a share of the time."""

import time


class Ration:
    def __init__(self, share: float, *, free_seconds: float = 0, least_gap: float = 0) -> None:
        """A chore that takes under ``free_seconds`` is not rationed by its cost."""
        self._share = share
        self._free_seconds = free_seconds
        self._least_gap = least_gap
        self._due = 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def spend(self, began: float) -> None:
        cost = time.monotonic() - began
        gap = cost / self._share if cost > self._free_seconds else 0
        self._due = began + max(gap, self._least_gap)
