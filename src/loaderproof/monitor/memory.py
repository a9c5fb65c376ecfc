"""A tree's memory. PSS is slow to read, so in the background it is read only now and then."""

import time
from collections.abc import Callable
from typing import Any

from loaderproof.linux.procfs import Stat
from loaderproof.monitor import fields
from loaderproof.monitor.process import Figures

_ALWAYS_AFFORDABLE_SECONDS = 0.002
# Of one core: while the tree's memory is changing, and while it stands still.
_SHARE, _CALM_SHARE = 0.02, 0.002
_CHANGE = 0.05

Identity = tuple[int, int]
Row = dict[str, Any]


class MemoryMeter:
    def __init__(self, *, is_rationed: bool) -> None:
        self._is_rationed = is_rationed
        self._latest: dict[Identity, Figures] = {}
        self._members: set[Identity] = set()
        self._gauges: tuple[float, ...] = ()
        self._taken = self._cost = 0.0
        self._most_shared = self._copied = 0.0

    def _is_due(self, members: set[Identity], gauges: tuple[float, ...]) -> bool:
        if not self._is_rationed or self._cost <= _ALWAYS_AFFORDABLE_SECONDS:
            return True
        least = _CHANGE * sum(found.get("memory_bytes", 0) for found in self._latest.values())
        has_moved = any(abs(a - b) > least for a, b in zip(gauges, self._gauges, strict=True))
        share = _SHARE if has_moved or members != self._members else _CALM_SHARE
        return time.monotonic() >= self._taken + self._cost / share

    def _take(self, members: set[Identity], read: Callable[[], dict[Identity, Figures]]) -> None:
        """The whole tree, since readings from different times don't add up."""
        began, before = time.process_time(), self._latest
        self._latest = {identity: found for identity, found in read().items() if found}
        self._taken, self._cost = time.monotonic(), time.process_time() - began
        # What forks save by sharing their heap only shrinks when a page is copied, or one leaves.
        shared = sum(found.pop("saved_bytes", 0) for found in self._latest.values())
        is_same_tree = members == self._members and self._latest.keys() == before.keys()
        self._most_shared = max(self._most_shared, shared) if is_same_tree else shared
        self._members, self._copied = members, self._most_shared - shared

    def add_to(
        self,
        rows: list[Row],
        tree: list[Stat],
        host_bytes: float,
        read: Callable[[], dict[Identity, Figures]],
    ) -> Figures:
        """Put each process's memory into its row. Gives what is known of the tree alone."""
        members = {stat.identity for stat in tree if not stat.is_zombie}
        gauges = host_bytes, sum(row.get("rss_bytes", 0) for row in rows)
        if is_due := self._is_due(members, gauges):
            self._take(members, read)
            self._gauges = gauges
        has_pss = any("pss_bytes" in found for found in self._latest.values())
        for stat, row in zip(tree, rows, strict=True):
            found = self._latest.get(stat.identity, {})
            if stat.is_zombie:
                row |= dict.fromkeys(("pss_bytes", "shared_bytes", "memory_bytes"), 0)
                row["memory_kind"] = "pss"
            elif "pss_bytes" in found:
                row |= found | {"memory_kind": "pss"}
            # Not for one that is only too new or too far gone to have a PSS. A worker's RSS would
            # count most of the trainer a second time.
            elif (found or not (has_pss or is_due)) and "rss_bytes" in row:
                row |= {"memory_bytes": row["rss_bytes"], "memory_kind": "rss"}
        kinds = [row.get("memory_kind") for row in rows if row["role"] != "zombie"]
        figures: Figures = {"pss_age_seconds": 0 if is_due else time.monotonic() - self._taken}
        if "rss" in kinds and len(kinds) > 1:
            figures["memory_bound"] = fields.UPPER_BOUND
        elif any(kinds):
            # One that has left took its part of the shared pages with it.
            is_short = None in kinds or members != self._members
            figures["memory_bound"] = fields.LOWER_BOUND if is_short else 0
        return figures | ({"copied_bytes": int(self._copied)} if has_pss else {})
