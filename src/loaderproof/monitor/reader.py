"""Takes one reading of a process tree. Nothing that the system does makes it raise or hang."""

import functools
import os
import time
from collections.abc import Callable, Hashable
from typing import Any

from loaderproof.linux import counters
from loaderproof.linux.procfs import ProcFS, Stat
from loaderproof.monitor import fields, process, surroundings
from loaderproof.monitor.cpu import CpuMeter
from loaderproof.monitor.fields import Reading
from loaderproof.monitor.finder import Finder
from loaderproof.monitor.gpu import Gpus
from loaderproof.monitor.guard import Guard
from loaderproof.monitor.process import Figures

HELPER_NAME = "lp_monitor"  # processes of this name are left out of every tree

_FROM_PSS = ("memory_bytes", "pss_bytes", "shared_bytes")
_ALWAYS_AFFORDABLE_SECONDS = 0.002

Row = dict[str, Any]


def _total(name: str, rows: list[Row]) -> Figures:
    known = [row[name] for row in rows if name in row]
    # Zombies alone would make an unreadable tree look empty.
    if not any(name in row and row["role"] != "zombie" for row in rows):
        return {f"{name}_processes": 0}
    return {name: sum(known), f"{name}_processes": len(known)}


def _role(stat: Stat, root: Stat) -> str:
    if stat.is_zombie:
        return "zombie"
    return "root" if stat is root else "worker" if process.is_worker(stat) else "other"


class Reader:
    """``pss_share`` is how much of one core may go into PSS, which takes 10 ms for each GB."""

    def __init__(
        self, proc: ProcFS, pid: int, start_ticks: int | None = None, pss_share: float = 0
    ) -> None:
        self._proc = proc
        self._pid = pid
        self._pss_share = pss_share
        self._guard = Guard()
        self.finder = Finder(proc, self._guard, pid, start_ticks)
        self._gpus = Gpus(proc, self._guard)
        self._cpu = CpuMeter()
        self._cpu.update(self._tree()[0])
        self._counters: dict[int, tuple[float, ...]] = {}  # also of processes that have ended
        self._pss: dict[tuple[int, int], Figures] = {}
        self._pss_totals: Figures = {}
        self._pss_taken = self._pss_due = 0.0

    def _tree(self) -> tuple[list[Stat], set[int]]:
        found = self.finder.find()
        helpers = {stat.pid for stat in found[1:] if stat.name == HELPER_NAME}
        return [stat for stat in found if stat.pid not in helpers], helpers

    def _each(
        self, read: Callable[[ProcFS, Stat], Any], tree: list[Stat]
    ) -> dict[tuple[int, int], Any]:
        jobs = {(read, s.identity): functools.partial(read, self._proc, s) for s in tree}
        return {identity: result for (_, identity), result in self._guard.run(jobs).items()}

    def _rows(self, tree: list[Stat]) -> list[Row]:
        usages = self._each(process.read_usage, tree)
        gpus = self._gpus.read({stat.pid for stat in tree})
        rows = []
        for stat in tree:
            row: Row = {"pid": stat.pid, "name": stat.name, "role": _role(stat, tree[0])}
            row |= usages.get(stat.identity, {}) | gpus.get(stat.pid, {})
            if stat.identity in self._cpu.by_process:
                row["cpu_percent"] = self._cpu.by_process[stat.identity]
            if stat.pid == os.getpid() and "threads" in row:
                row["threads"] = max(row["threads"] - self._guard.threads, 1)
            rows.append(row)
        return rows

    def _add_memory(self, tree: list[Stat], rows: list[Row]) -> Figures:
        """PSS readings from different times don't add up, so read the whole tree or none of it."""
        is_due = time.monotonic() >= self._pss_due
        if is_due:
            began = time.process_time()
            self._pss, self._pss_taken = self._each(process.read_pss, tree), time.monotonic()
            cost = time.process_time() - began
            if self._pss_share and cost > _ALWAYS_AFFORDABLE_SECONDS:
                self._pss_due = self._pss_taken + cost / self._pss_share
        for stat, row in zip(tree, rows, strict=True):
            row |= self._pss.get(stat.identity, {})
            if kind := next((kind for kind in ("pss", "rss") if f"{kind}_bytes" in row), None):
                row |= {"memory_bytes": row[f"{kind}_bytes"], "memory_kind": kind}
        if is_due:
            self._pss_totals = {k: v for name in _FROM_PSS for k, v in _total(name, rows).items()}
        age = 0 if is_due else time.monotonic() - self._pss_taken
        return self._pss_totals | {"pss_age_seconds": age}

    def _loader_totals(self, tree: list[Stat]) -> Figures:
        trainers = [stat for stat in tree if not process.is_worker(stat)]
        shown = [found for found in self._each(counters.shown_by, trainers).values() if found]
        for found in shown:
            self._counters |= found
        if not shown:
            return {}
        sums = [sum(column) for column in zip(*self._counters.values(), strict=True)]
        return {
            "loader_respawns": int(sums[counters.RESPAWNS]),
            "loader_retries": int(sums[counters.RETRIES]),
            "loader_wait_seconds": sums[counters.WAIT_SECONDS],
        }

    def _totals(self, tree: list[Stat], rows: list[Row], helpers: set[int]) -> Figures:
        jobs: dict[Hashable, Callable[[], Any]] = {
            read: functools.partial(read, self._proc, self._pid) for read in surroundings.READERS
        }
        jobs["hidden"] = functools.partial(self.finder.count_hidden, tree, helpers)
        found = self._guard.run(jobs)
        totals: Figures = {
            "processes": len(tree) + found.pop("hidden", 0),
            "workers": sum(row["role"] == "worker" for row in rows),
        }
        for name in fields.SUMMED:
            totals |= _total(name, rows)
        if self._gpus.unreadable is not None:
            totals["gpus_unreadable"] = self._gpus.unreadable
        limited = [row for row in rows if row.get("fd_limit") and "open_fds" in row]
        if limited:
            totals["fd_limit_percent"] = max(100 * r["open_fds"] / r["fd_limit"] for r in limited)
        for figures in (*found.values(), self._add_memory(tree, rows), self._loader_totals(tree)):
            totals |= figures
        return totals

    def read(self) -> Reading:
        tree, helpers = self._tree()
        percent = self._cpu.update(tree)
        totals: Figures = {f"{name}_processes": 0 for name in ("cpu_percent", *fields.SUMMED)}
        if percent is not None:
            totals |= {"cpu_percent": percent, "cpu_percent_processes": len(tree)}
        rows = self._rows(tree) if tree else []
        if tree:
            totals |= self._totals(tree, rows, helpers)
        return Reading(time.time(), self._pid, totals, rows)
