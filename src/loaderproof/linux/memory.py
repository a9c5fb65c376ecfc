"""How much more memory this process's descendants could take."""

from loaderproof.linux import cgroup
from loaderproof.linux.procfs import ProcFS


def free_bytes(proc: ProcFS) -> int | None:
    """The least that the machine and each cgroup above us have left. None if none of them says."""
    available = proc.field("meminfo", "MemAvailable")
    levels = filter(None, map(cgroup.memory_of, cgroup.lineage(proc, "memory")))
    rooms = [max(limit - used, 0) for used, limit in levels if limit is not None]
    return min(rooms if available is None else [1024 * available, *rooms], default=None)
