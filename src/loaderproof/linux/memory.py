"""How much more memory this process's descendants could take."""

from pathlib import Path

from loaderproof.linux import cgroup
from loaderproof.linux.procfs import ProcFS

# The limit, the usage, and how the lines of memory.stat begin: v2, then v1.
_CGROUP_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def _room_in(folder: Path) -> int | None:
    for limit_file, usage_file, prefix in _CGROUP_FILES:
        limit, usage = cgroup.number(folder / limit_file), cgroup.number(folder / usage_file)
        if limit is not None and usage is not None:
            # Cached files fill any cgroup in time, and are dropped when the room is needed.
            stat = cgroup.fields(folder / "memory.stat")
            cache = sum(stat.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
            return max(limit - usage + cache, 0)
    return None


def free_bytes(proc: ProcFS) -> int | None:
    """The least that the machine and each cgroup above us have left. None if none of them says."""
    available = proc.field("meminfo", "MemAvailable")
    rooms = [None if available is None else 1024 * available]
    rooms += map(_room_in, cgroup.lineage(proc, "memory"))
    return min((room for room in rooms if room is not None), default=None)
