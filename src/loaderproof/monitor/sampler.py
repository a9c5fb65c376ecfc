"""``loaderproof.Monitor``."""

import dataclasses
import os
import sys
import time

from loaderproof.linux.procfs import ProcFS, Stat, descendants
from loaderproof.monitor.process import Usage, read_usage

_TOTALS = [field.name for field in dataclasses.fields(Usage)]
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK") if sys.platform == "linux" else 100
# CPU time comes in ticks, so over a shorter time than this the rate is mostly rounding.
_MIN_CPU_SECONDS = 5 / _TICKS_PER_SECOND


@dataclasses.dataclass(frozen=True)
class _CpuReading:
    time: float
    tree: dict[tuple[int, int], Stat]  # by pid and start time

    @classmethod
    def of(cls, tree: list[Stat]) -> "_CpuReading":
        return cls(time.monotonic(), {(stat.pid, stat.start_ticks): stat for stat in tree})


def _ticks_between(before: _CpuReading, after: _CpuReading) -> int:
    own = reaped = departed = 0
    for key, stat in after.tree.items():
        earlier = before.tree.get(key)
        own += stat.cpu_ticks - (earlier.cpu_ticks if earlier else 0)
        reaped += stat.reaped_cpu_ticks - (earlier.reaped_cpu_ticks if earlier else 0)
    for key in before.tree.keys() - after.tree.keys():
        departed += before.tree[key].cpu_ticks + before.tree[key].reaped_cpu_ticks
    # A parent is credited with a reaped child's whole life, part of which was counted before.
    return max(own, 0) + max(reaped - departed, 0)


class Monitor:
    """Measures a process and all its descendants. Nothing that /proc does can make it raise.

    Args:
        pid: the root of the tree; by default the process that makes the monitor.
    """

    def __init__(self, pid: int | None = None) -> None:
        if pid is not None and (type(pid) is not int or pid <= 0):
            raise ValueError(f"pid must be a positive integer or None, not {pid!r}")
        self._pid = os.getpid() if pid is None else pid
        self._proc = ProcFS()
        self._start_ticks: int | None = None
        tree = self._find_tree()
        self._cpu = _CpuReading.of(tree) if tree else None

    def _find_tree(self) -> list[Stat]:
        root = self._proc.stat(self._pid)
        if root is None or self._start_ticks not in (None, root.start_ticks):
            return []  # unreadable, gone, or a stranger with the same pid
        self._start_ticks = root.start_ticks
        return [root, *descendants(self._pid, self._proc.table())]

    def _cpu_percent(self, tree: list[Stat]) -> float | None:
        if not tree:
            return None
        before, now = self._cpu, _CpuReading.of(tree)
        if before and now.time - before.time < _MIN_CPU_SECONDS:
            return None
        self._cpu = now
        if before is None:
            return None
        return 100 * _ticks_between(before, now) / _TICKS_PER_SECOND / (now.time - before.time)

    def sample(self) -> dict[str, int | float | None]:
        """The tree's totals. A figure that can't be read is None, never 0.

        Beside each total, ``<name>_processes`` says how many processes it covers.
        """
        tree = self._find_tree()
        cpu_percent = self._cpu_percent(tree)
        sample: dict[str, int | float | None] = {
            "processes": len(tree) or None,
            "cpu_percent": cpu_percent,
            "cpu_percent_processes": 0 if cpu_percent is None else len(tree),
        }
        usages = [read_usage(self._proc, stat) for stat in tree]
        live = [usage for usage, stat in zip(usages, tree, strict=True) if not stat.is_zombie]
        for name in _TOTALS:
            known = [value for usage in usages if (value := getattr(usage, name)) is not None]
            if all(getattr(usage, name) is None for usage in live):
                known = []  # zombies alone would make an unreadable tree look empty
            sample[name] = sum(known) if known else None
            sample[f"{name}_processes"] = len(known)
        return sample
