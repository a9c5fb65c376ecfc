"""Draws a log. It needs matplotlib."""

import array
import collections
import io
import math
from collections.abc import Iterable

import matplotlib as mpl
from matplotlib.figure import Figure

from loaderproof.monitor.fields import Reading

_GIB = 1 << 30
_FEW_SAMPLES = 30
# Each panel's label, what its figures are divided by, and their names.
_PANELS = (
    ("CPU, % of a core", 1, ("cpu_percent", "cgroup_cpu_limit_percent")),
    (
        "memory, GiB",
        _GIB,
        ("memory_bytes", "shared_bytes", "cgroup_memory_bytes", "cgroup_memory_limit_bytes"),
    ),
    ("count", 1, ("open_fds", "threads", "processes", "loader_respawns", "loader_retries")),
    ("I/O, GiB", _GIB, ("read_bytes", "written_bytes", "disk_read_bytes")),
    ("lost, s", 1, ("loader_wait_seconds", "cgroup_throttled_seconds")),
    ("GPU, %", 1, ("gpu_percent",)),
    ("GPU memory, GiB", _GIB, ("gpu_memory_bytes",)),
)
_NAMES = [name for _, _, names in _PANELS for name in names]


def draw(readings: Iterable[Reading], kind: str) -> bytes:
    """As "png" or "svg". Each root process has lines of its own, with gaps for the unknown."""
    trees: dict[int, dict[str, array.array[float]]] = {}
    known: set[str] = set()
    for reading in readings:
        series = trees.setdefault(reading.pid, collections.defaultdict(lambda: array.array("d")))
        series["time"].append(reading.time)
        known.update(reading.totals)
        for name in _NAMES:
            series[name].append(reading.totals.get(name, math.nan))
    began = min(min(series["time"]) for series in trees.values())
    panels = [panel for panel in _PANELS if known.intersection(panel[2])] or [_PANELS[0]]
    figure = Figure(figsize=(10, 0.5 + 1.7 * len(panels)), layout="constrained")
    column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, (label, scale, names) in zip(column, panels, strict=True):
        for colour, name in enumerate(filter(known.__contains__, names)):
            for number, series in enumerate(trees.values()):
                axes.plot(
                    [moment - began for moment in series["time"]],
                    [value / scale for value in series[name]],
                    color=f"C{colour}",
                    linestyle="--" if "limit" in name else "-",
                    marker="." if len(series[name]) < _FEW_SAMPLES else "",
                    label=None if number else name,
                )
        axes.set_ylabel(label)
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    column[-1].set_xlabel("seconds")
    picture = io.BytesIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture, format=kind)
    return picture.getvalue()
