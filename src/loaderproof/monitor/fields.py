"""The names of the figures, and what kind each is. docs/monitor.md explains them."""

from typing import Any, NamedTuple

# Known for each process. The tree's total comes with ``<name>_processes``.
SUMMED = (
    *("memory_bytes", "pss_bytes", "rss_bytes", "shared_bytes", "open_fds", "threads"),
    *("read_bytes", "written_bytes", "disk_read_bytes", "disk_written_bytes"),
    *("gpu_memory_bytes", "gpu_percent"),
)
OF_A_PROCESS = ("pid", "name", "role", "cpu_percent", *SUMMED, "memory_kind", "fd_limit")
OF_THE_TREE = (
    *("processes", "workers", "cpu_percent", "cpu_percent_processes"),
    *(name for summed in SUMMED for name in (summed, f"{summed}_processes")),
    *("pss_age_seconds", "fd_limit_percent", "loader_respawns", "loader_wait_seconds"),
    *("loader_retries", "gpus_unreadable", "memory_bound", "copied_bytes"),
    *("cgroup_memory_bytes", "cgroup_memory_limit_bytes", "cgroup_oom_kills"),
    *("cgroup_cpu_limit_percent", "cgroup_throttled_seconds"),
    *("host_memory_bytes", "host_memory_limit_bytes", "dev_shm_bytes", "dev_shm_limit_bytes"),
)
# They only grow, so a summary gives just their last value.
COUNTERS = (
    *("read_bytes", "written_bytes", "disk_read_bytes", "disk_written_bytes"),
    *("loader_respawns", "loader_retries", "loader_wait_seconds"),
    *("cgroup_oom_kills", "cgroup_throttled_seconds"),
)
UPPER_BOUND, LOWER_BOUND = 1, -1  # of memory_bound, which is otherwise 0


class Reading(NamedTuple):
    """One sample of a tree. A figure that is not known is left out."""

    time: float
    pid: int
    totals: dict[str, int | float]
    per_process: list[dict[str, Any]]
    run: float | None = None  # when its monitor was started; older logs don't say
