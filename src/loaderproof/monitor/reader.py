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
from loaderproof.monitor.memory import MemoryMeter
from loaderproof.monitor.process import Figures

HELPER_NAME = "lp_monitor"  # processes of this name are left out of every tree

_RARELY_SECONDS = 30.0
_WORKERS_AT_A_TIME = 8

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
    """If it ``is_rationed``, what is slow to read or seldom changes is not read every time."""

    def __init__(
        self, proc: ProcFS, pid: int, start_ticks: int | None = None, *, is_rationed: bool = False
    ) -> None:
        self._proc = proc
        self._pid = pid
        self._is_rationed = is_rationed
        self._guard = Guard()
        self.finder = Finder(proc, self._guard, pid, start_ticks)
        self._gpus = Gpus(proc, self._guard)
        self._cpu = CpuMeter()
        self._cpu.update(self._tree()[0])
        self._counters: dict[int, tuple[float, ...]] = {}  # also of processes that have ended
        self._memory = MemoryMeter(is_rationed=is_rationed)
        self._limits: dict[tuple[int, int], Figures] = {}
        self._usages: dict[tuple[int, int], Figures] = {}
        self._hidden: int | None = None
        self._forget_at = 0.0  # those two

    def _tree(self) -> tuple[list[Stat], set[int]]:
        found = self.finder.find()
        helpers = {stat.pid for stat in found[1:] if stat.name == HELPER_NAME}
        return [stat for stat in found if stat.pid not in helpers], helpers

    def _each(
        self, read: Callable[[ProcFS, Stat], Any], tree: list[Stat]
    ) -> dict[tuple[int, int], Any]:
        jobs = {(read, s.identity): functools.partial(read, self._proc, s) for s in tree}
        return {identity: result for (_, identity), result in self._guard.run(jobs).items()}

    def _usages_of(self, tree: list[Stat]) -> dict[tuple[int, int], Figures]:
        """If it is rationed, a large pool's workers take turns at being read."""
        workers = {s.identity for s in tree if process.is_worker(s) and not s.is_zombie}
        oldest_first = [identity for identity in self._usages if identity in workers]
        spared = oldest_first[_WORKERS_AT_A_TIME:] if self._is_rationed else []
        self._usages = {identity: self._usages[identity] for identity in spared}
        self._usages |= self._each(
            process.read_usage, [s for s in tree if s.identity not in self._usages]
        )
        return self._usages

    def _rows(self, tree: list[Stat]) -> list[Row]:
        usages = self._usages_of(tree)
        self._limits |= self._each(
            process.read_limit, [s for s in tree if s.identity not in self._limits]
        )
        gpus = self._gpus.read({stat.pid for stat in tree})
        rows = []
        for stat in tree:
            row: Row = {"pid": stat.pid, "name": stat.name, "role": _role(stat, tree[0])}
            row |= usages.get(stat.identity, {}) | self._limits.get(stat.identity, {})
            row |= gpus.get(stat.pid, {})
            if stat.identity in self._cpu.by_process:
                row["cpu_percent"] = self._cpu.by_process[stat.identity]
            if stat.pid == os.getpid() and "threads" in row:
                row["threads"] = max(row["threads"] - self._guard.threads, 1)
            rows.append(row)
        return rows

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
        if self._hidden != 0:
            jobs["hidden"] = functools.partial(self.finder.count_hidden, tree, helpers)
        found = self._guard.run(jobs)
        self._hidden = found.pop("hidden", self._hidden)
        totals: Figures = {
            "processes": len(tree) + (self._hidden or 0),
            "workers": sum(row["role"] == "worker" for row in rows),
        }
        for figures in (*found.values(), self._loader_totals(tree)):
            totals |= figures
        read = functools.partial(self._each, process.read_memory, tree)
        totals |= self._memory.add_to(rows, tree, totals.get("host_memory_bytes", 0), read)
        for name in fields.SUMMED:
            totals |= _total(name, rows)
        if self._gpus.unreadable is not None:
            totals["gpus_unreadable"] = self._gpus.unreadable
        limited = [row for row in rows if row.get("fd_limit") and "open_fds" in row]
        if limited:
            totals["fd_limit_percent"] = max(100 * r["open_fds"] / r["fd_limit"] for r in limited)
        return totals

    def read(self) -> Reading:
        if not self._is_rationed or time.monotonic() >= self._forget_at:
            self._limits, self._hidden = {}, None
            self._forget_at = time.monotonic() + _RARELY_SECONDS
        tree, helpers = self._tree()
        percent = self._cpu.update(tree)
        totals: Figures = {f"{name}_processes": 0 for name in ("cpu_percent", *fields.SUMMED)}
        if percent is not None:
            totals |= {"cpu_percent": percent, "cpu_percent_processes": len(tree)}
        rows = self._rows(tree) if tree else []
        if tree:
            totals |= self._totals(tree, rows, helpers)
        return Reading(time.time(), self._pid, totals, rows)
