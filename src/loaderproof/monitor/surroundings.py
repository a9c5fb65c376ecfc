"""The limits that a job runs under: its cgroups', the host's, and that of /dev/shm."""

import math
import os
from pathlib import Path

from loaderproof.linux import cgroup
from loaderproof.linux.procfs import ProcFS
from loaderproof.monitor.process import Figures

_NO_LIMIT = 1 << 62  # v1 shows a number above this


def _levels(proc: ProcFS, controller: str, pid: int) -> list[Path]:
    """Without the root of a v1 hierarchy, which stands for the host."""
    lineage = cgroup.lineage(proc, controller, pid)
    return [folder for folder in lineage if not os.path.exists(folder / "release_agent")]


def _memory_of(folder: Path) -> Figures:
    stat = cgroup.fields(folder / "memory.stat")
    used, limit = cgroup.number(folder / "memory.current"), cgroup.number(folder / "memory.max")
    prefix = ""
    if used is None:
        used, prefix = cgroup.number(folder / "memory.usage_in_bytes"), "total_"
        # The second covers ancestors that a container can't see.
        own = cgroup.number(folder / "memory.limit_in_bytes")
        limit = min(filter(None, [own, stat.get("hierarchical_memory_limit")]), default=None)
    if used is None:
        return {}
    # Reading a dataset fills any limit with page cache, which the kernel gives up when it must.
    cache = sum(stat.get(f"{prefix}{name}_file", 0) for name in ("active", "inactive"))
    figures: Figures = {"cgroup_memory_bytes": max(used - cache, 0)}
    if limit and limit < _NO_LIMIT:
        figures["cgroup_memory_limit_bytes"] = limit
    return figures


def _room(memory: Figures) -> float:
    return memory.get("cgroup_memory_limit_bytes", math.inf) - memory["cgroup_memory_bytes"]


def read_cgroup_memory(proc: ProcFS, pid: int) -> Figures:
    """Of the level that has the least room left; with no limit anywhere, of the nearest."""
    levels = filter(None, map(_memory_of, _levels(proc, "memory", pid)))
    figures = min(levels, key=_room, default={})
    kills = cgroup.oom_kills(cgroup.find_oom_counter(proc, pid)) if figures else None
    return figures if kills is None else figures | {"cgroup_oom_kills": kills}


def _cores_of(folder: Path) -> float:
    quota = cgroup.number(folder / "cpu.max") or cgroup.number(folder / "cpu.cfs_quota_us")
    period = cgroup.number(folder / "cpu.max", 1) or cgroup.number(folder / "cpu.cfs_period_us")
    return quota / period if quota and period else math.inf


def _throttled_seconds(folder: Path) -> float:
    stat = cgroup.fields(folder / "cpu.stat")
    return stat.get("throttled_usec", 0) / 1e6 + stat.get("throttled_time", 0) / 1e9


def read_cgroup_cpu(proc: ProcFS, pid: int) -> Figures:
    """Each level counts only the throttling that its own quota caused."""
    cores = {folder: _cores_of(folder) for folder in _levels(proc, "cpu", pid)}
    limited = [folder for folder in cores if cores[folder] < math.inf]
    if not limited:
        return {}
    return {
        "cgroup_cpu_limit_percent": 100 * min(cores.values()),
        "cgroup_throttled_seconds": sum(map(_throttled_seconds, limited)),
    }


def read_host_memory(proc: ProcFS, _: int) -> Figures:
    fields = proc.fields("meminfo")
    total, available = fields.get("MemTotal"), fields.get("MemAvailable")
    if not total or available is None:
        return {}
    return {
        "host_memory_bytes": max(total - available, 0) * 1024,
        "host_memory_limit_bytes": total * 1024,
    }


def read_dev_shm(proc: ProcFS, pid: int) -> Figures:
    """The job's, which in a container is not ours."""
    status = proc.filesystem(f"{pid}/root/dev/shm")
    if not (status and status.f_blocks):
        return {}
    return {
        "dev_shm_bytes": (status.f_blocks - status.f_bfree) * status.f_frsize,
        "dev_shm_limit_bytes": status.f_blocks * status.f_frsize,
    }


READERS = (read_cgroup_memory, read_cgroup_cpu, read_host_memory, read_dev_shm)
