"""A sample and a summary, as lines of text."""

from collections.abc import Mapping, Sequence
from typing import Any

from loaderproof.monitor import fields, summary
from loaderproof.monitor.units import show

_COLUMNS = {
    "cpu_percent": "CPU",
    "memory_bytes": "MEMORY",
    "shared_bytes": "SHARED",
    "threads": "THREADS",
    "open_fds": "FDS",
    "read_bytes": "READ",
    "gpu_memory_bytes": "GPU MEM",
    "gpu_percent": "GPU",
}
_SIGNS = {fields.UPPER_BOUND: "<= ", fields.LOWER_BOUND: ">= "}
_NOTES = {
    "cgroup": ("cgroup_memory_bytes", "cgroup_memory_limit_bytes"),
    "/dev/shm": ("dev_shm_bytes", "dev_shm_limit_bytes"),
    "waited for data": ("loader_wait_seconds",),
    "respawns": ("loader_respawns",),
    "retries": ("loader_retries",),
    "unreadable GPUs": ("gpus_unreadable",),
    "throttled": ("cgroup_throttled_seconds",),
}


def _aligned(rows: Sequence[Sequence[str]], labels: int) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(widths[n]) if n < labels else cell.rjust(widths[n])
            for n, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]


def of_sample(
    totals: Mapping[str, Any], processes: Sequence[Mapping[str, Any]], most: int
) -> list[str]:
    """Shows the root and the busiest others, ``most`` in all. Pass only known figures."""
    names = [name for name in _COLUMNS if not name.startswith("gpu") or name in totals]
    busiest = sorted(processes[1:], key=lambda row: -row.get("cpu_percent", 0))
    shown = [*processes[:1], *sorted(busiest[: most - 1], key=lambda row: row["pid"])]
    rows = [["PID", "ROLE", "NAME", *(_COLUMNS[name] for name in names)]]
    for row in shown:
        cells = {name: show(name, row.get(name)) for name in names}
        cells["memory_bytes"] += " RSS" if row.get("memory_kind") == "rss" else ""
        rows.append([str(row["pid"]), row["role"], ascii(row["name"])[1:-1], *cells.values()])
    count = f"of {totals.get('processes', '?')}"
    cells = {name: show(name, totals.get(name)) for name in names}
    with_pss, with_any = (totals.get(f"{kind}_bytes_processes", 0) for kind in ("pss", "memory"))
    cells["memory_bytes"] = _SIGNS.get(totals.get("memory_bound", 0), "") + cells["memory_bytes"]
    if with_pss < with_any:
        cells["memory_bytes"] += " part RSS" if with_pss else " RSS"
    rows.append(["", "total", count, *cells.values()])
    notes = [
        f"{label} " + " of ".join(show(name, totals[name]) for name in keys if name in totals)
        for label, keys in _NOTES.items()
        if keys[0] in totals
    ]
    return [*_aligned(rows, 3), ", ".join(notes)]


def of_summary(figures: Mapping[str, Any]) -> list[str]:
    rows = [["", "mean", "max", "total"]]
    for name in summary.GAUGES:
        mean, peak = (figures.get(f"{name}_{part}") for part in ("mean", "max"))
        if peak is not None:
            sign = _SIGNS.get(figures["memory_bound"], "") if name == "memory_bytes" else ""
            rows.append([name, show(name, mean), sign + show(name, peak), ""])
    counted = [name for name in fields.COUNTERS if figures.get(name) is not None]
    return _aligned([*rows, *([name, "", "", show(name, figures[name])] for name in counted)], 1)
