"""Reads what one process uses. What can't be read is left out."""

import os
import re

from loaderproof.linux.procfs import ProcFS, Stat

Figures = dict[str, int | float]

_WORKER_NAME = "pt_data_worker"  # torch's name for its workers, and so ours
_IO = {
    "read_bytes": "rchar",
    "written_bytes": "wchar",
    "disk_read_bytes": "read_bytes",
    "disk_written_bytes": "write_bytes",
}
_FD_LIMIT = re.compile(rb"(?m)^Max open files +(\d+)")
_IN_SMAPS = re.compile(rb"(?m)^(?:[0-9a-f]+-[0-9a-f]+ ...([ps])|([PR])ss:\s+(\d+))")


def is_worker(stat: Stat) -> bool:
    return stat.name == _WORKER_NAME


def _if_still(proc: ProcFS, stat: Stat, figures: Figures) -> Figures:
    """The figures, unless the pid passed to another process while they were read."""
    after = proc.stat(stat.pid)
    return {} if after and after.start_ticks != stat.start_ticks else figures


def read_usage(proc: ProcFS, stat: Stat) -> Figures:
    pid, io = stat.pid, proc.fields(f"{stat.pid}/io")
    figures: Figures = {name: io[field] for name, field in _IO.items() if field in io}
    if stat.is_zombie:  # known to hold nothing, though /proc denies its details
        return figures | {"rss_bytes": 0, "open_fds": 0, "threads": 0}
    figures["threads"] = stat.threads
    if rss := proc.field(f"{pid}/status", "VmRSS"):
        figures["rss_bytes"] = rss * 1024
    numbers = proc.numbers(f"{pid}/fd")
    if numbers and pid == os.getpid():  # the listing itself had descriptors open
        numbers = [number for number in numbers if proc.link(f"{pid}/fd/{number}")] or None
    if numbers is not None:
        figures["open_fds"] = len(numbers)
    return _if_still(proc, stat, figures)


def read_limit(proc: ProcFS, stat: Stat) -> Figures:
    limit = None if stat.is_zombie else _FD_LIMIT.search(proc.read(f"{stat.pid}/limits") or b"")
    return _if_still(proc, stat, {"fd_limit": int(limit[1])}) if limit else {}


def read_memory(proc: ProcFS, stat: Stat) -> Figures:
    """It is slow: the kernel walks all the process's pages. Empty for one that has ended."""
    if stat.is_zombie:
        return {}
    rollup = proc.fields(f"{stat.pid}/smaps_rollup")
    pss, shared, rss = rollup.get("Pss"), rollup.get("Pss_Shmem"), rollup.get("Rss")
    if pss is None or shared is None:  # before Linux 5.3, and in sandboxes
        sums, resident, is_shared = [0, 0], 0, False
        for mode, letter, size in _IN_SMAPS.findall(proc.read(f"{stat.pid}/smaps") or b""):
            is_shared = mode == b"s" if mode else is_shared
            sums[is_shared] += int(size) if letter == b"P" else 0
            resident += int(size) if letter == b"R" else 0
        if any(sums):
            pss, shared, rss = sum(sums), sums[True], resident
    figures: dict[str, int | None]
    # gVisor gives RSS under the name of PSS. On Linux the two differ if even one page is shared.
    if not pss or pss == rss:
        # Read again, since a process that is exiting has lost both.
        figures = {"memory_bytes": proc.field(f"{stat.pid}/status", "VmRSS") or None}
    else:
        saved = max(rollup.get("Anonymous", 0) - rollup.get("Pss_Anon", pss), 0)
        figures = {"memory_bytes": pss, "pss_bytes": pss, "shared_bytes": shared}
        figures["saved_bytes"] = saved if "Pss_Anon" in rollup else 0
    return _if_still(proc, stat, {k: v * 1024 for k, v in figures.items() if v is not None})
