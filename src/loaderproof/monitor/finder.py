"""Finds a process's descendants, without reading every other process again each time."""

import functools
import os

from loaderproof.linux.procfs import ProcFS, Stat, descendants
from loaderproof.monitor.guard import Guard


def _exists(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except (OSError, OverflowError):
        return False
    return True


class Finder:
    def __init__(self, proc: ProcFS, guard: Guard, root: int, start_ticks: int | None) -> None:
        self.start_ticks = start_ticks
        self._proc = proc
        self._guard = guard
        self._root = root
        self._unrelated: dict[int, int] = {}  # a reused pid's folder has another inode

    def find(self) -> list[Stat]:
        """Parents first. Empty if the root is unreadable or gone, even if its pid is reused."""
        listed = self._guard.run({"list": self._proc.process_inodes}).get("list") or {}
        unrelated = dict(self._unrelated.items() & listed.items())
        pids = {self._root, *(listed.keys() - unrelated.keys())}
        read = self._guard.run({pid: functools.partial(self._proc.stat, pid) for pid in pids})
        table: list[Stat] = [stat for pid, stat in read.items() if stat and stat.pid == pid]
        root = next((stat for stat in table if stat.pid == self._root), None)
        if root is None or self.start_ticks not in (None, root.start_ticks):
            return []
        self.start_ticks = root.start_ticks
        # One whose ancestry can't be followed now may yet turn out to be ours.
        others = [stat for stat in table if stat is not root]
        tops = {0, 1, *unrelated} - {root.pid}
        older = [stat for stat in others if stat.start_ticks < root.start_ticks]
        found = descendants({*tops, *(stat.pid for stat in older)}, others) + older
        self._unrelated = unrelated | {s.pid: listed[s.pid] for s in found if s.pid in listed}
        tree = [root, *descendants({root.pid}, others)]
        for stat in tree:
            self._unrelated.pop(stat.pid, None)
        return tree

    def count_hidden(self, tree: list[Stat], but: set[int]) -> int:
        """Children that hidepid keeps from us, which most kernels still list under their parent."""
        listed = {child for stat in tree for child in self._proc.children(stat.pid)}
        unseen = listed.difference(but, (stat.pid for stat in tree))
        return sum(self._proc.stat(pid) is None and _exists(pid) for pid in unseen)
