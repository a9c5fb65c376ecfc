"""The limits that a job runs under: its cgroups', the host's, and that of /dev/shm."""

import math
import os
from pathlib import Path

from loaderproof.linux import cgroup
from loaderproof.linux.procfs import ProcFS
from loaderproof.monitor.process import Figures


def _levels(proc: ProcFS, controller: str, pid: int) -> list[Path]:
    """Without the root of a v1 hierarchy, which stands for the host."""
    lineage = cgroup.lineage(proc, controller, pid)
    return [folder for folder in lineage if not os.path.exists(folder / "release_agent")]


def read_cgroup_memory(proc: ProcFS, pid: int) -> Figures:
    """Of the level that has the least room left; with no limit anywhere, of the nearest."""
    if not (levels := list(filter(None, map(cgroup.memory_of, _levels(proc, "memory", pid))))):
        return {}
    used, limit = min(levels, key=lambda level: (level[1] or math.inf) - level[0])
    kills = cgroup.oom_kills(cgroup.find_oom_counter(proc, pid))
    found = {"memory_bytes": used, "memory_limit_bytes": limit or None, "oom_kills": kills}
    return {f"cgroup_{name}": value for name, value in found.items() if value is not None}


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
