"""``loaderproof.Monitor``."""

import dataclasses
import os

from loaderproof.linux.procfs import ProcFS, Stat, descendants
from loaderproof.monitor.cpu import CpuMeter
from loaderproof.monitor.process import Usage, read_usage

_TOTALS = [field.name for field in dataclasses.fields(Usage)]


def _exists(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except (OSError, OverflowError):
        return False
    return True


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
        self._cpu = CpuMeter()
        self._cpu.update(self._find_tree())

    def _find_tree(self) -> list[Stat]:
        root = self._proc.stat(self._pid)
        if root is None or self._start_ticks not in (None, root.start_ticks):
            return []  # unreadable, gone, or a stranger with the same pid
        self._start_ticks = root.start_ticks
        return [root, *descendants(self._pid, self._proc.table())]

    def _count_hidden(self, tree: list[Stat]) -> int:
        """Children that hidepid keeps from us, which most kernels still list under their parent."""
        listed = {child for stat in tree for child in self._proc.children(stat.pid)}
        unseen = listed.difference(stat.pid for stat in tree)
        return sum(self._proc.stat(pid) is None and _exists(pid) for pid in unseen)

    def sample(self) -> dict[str, int | float | None]:
        """The tree's totals. A figure that can't be read is None, never 0.

        Beside each total, ``<name>_processes`` says how many processes it covers.
        """
        tree = self._find_tree()
        cpu_percent = self._cpu.update(tree)
        sample: dict[str, int | float | None] = {
            "processes": len(tree) + self._count_hidden(tree) or None,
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
