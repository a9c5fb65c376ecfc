"""Draws a log. It needs matplotlib."""

import array
import collections
import io
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.figure import Figure

from loaderproof.monitor import fields, runs, telling
from loaderproof.monitor.fields import Reading
from loaderproof.monitor.runs import Run

_FEW_SAMPLES = 30
_NEAR = 4  # a limit that is more times the peak is named, and would flatten the lines if drawn
_BYTES = ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B"))
_SECONDS = ((3600, "hours"), (60, "minutes"), (1, "seconds"))
_BOUNDS = {"upper": ("at most", "v"), "lower": ("at least", "^")}  # labels and markers

Units = tuple[tuple[float, str], ...]
Series = dict[str, "array.array[float]"]


class _Panel(NamedTuple):
    title: str
    units: Units  # the largest first
    lines: dict[str, str]  # labels, by the names of the figures
    limit: str = ""


_ROLES = {"trainer": "trainer", "workers": "workers"}
_PANELS = (
    _Panel(
        "memory",
        _BYTES,
        {
            "memory": "all",
            **{f"memory of {k}": v for k, v in _ROLES.items()},
            "copied_bytes": "copied since the fork",
        },
        "memory limit",
    ),
    _Panel(
        "CPU",
        ((100, "cores"),),
        {"cpu_percent": "all", **{f"CPU of {k}": v for k, v in _ROLES.items()}},
        "cgroup_cpu_limit_percent",
    ),
    _Panel(
        "descriptors",
        ((1, ""),),
        {"open_fds": "all", "most descriptors": "most in one process"},
        "descriptor limit",
    ),
    _Panel("/dev/shm", _BYTES, {"dev_shm_bytes": "used"}, "dev_shm_limit_bytes"),
    _Panel(
        "I/O so far",
        _BYTES,
        {"read_bytes": "read", "written_bytes": "written", "disk_read_bytes": "read from disk"},
    ),
    _Panel(
        "time lost",
        _SECONDS,
        {"loader_wait_seconds": "waiting for data", "cgroup_throttled_seconds": "throttled"},
    ),
    _Panel(
        "faults so far",
        ((1, ""),),
        {"loader_respawns": "workers replaced", "loader_retries": "samples tried again"},
    ),
    _Panel("GPU", ((1, "%"),), {"gpu_percent": "busy"}),
    _Panel("GPU memory", _BYTES, {"gpu_memory_bytes": "used"}),
)
_NAMES = ["time", *_BOUNDS, *(name for p in _PANELS for name in (*p.lines, p.limit) if name)]


def _figures(reading: Reading) -> dict[str, float]:
    found: dict[str, float] = {**reading.totals, "time": reading.time}
    rows, bound = reading.per_process, runs.bound_of(reading)
    if (memory := found.get("memory_bytes")) is not None:
        if bound:
            found["upper" if bound == fields.UPPER_BOUND else "lower"] = memory
        else:
            found["memory"] = memory
            found["memory of trainer"], found["memory of workers"] = runs.memory_by_role(reading)
    if limit := telling.memory_limit(found):
        found["memory limit"] = limit[0]
    for role in _ROLES if "cpu_percent" in found else ():
        chosen = (row for row in rows if (row.get("role") == "worker") == (role == "workers"))
        found[f"CPU of {role}"] = sum(row.get("cpu_percent", 0) for row in chosen)
    if limited := [
        (r["open_fds"], r["fd_limit"]) for r in rows if {"open_fds", "fd_limit"} <= r.keys()
    ]:
        found["most descriptors"], found["descriptor limit"] = max(limited)
    return found


def _peak(every: list[Series], *names: str) -> float:
    values = (value for series in every for name in names for value in series[name])
    return max((value for value in values if not math.isnan(value)), default=0)


def _unit(units: Units, peak: float) -> tuple[float, str]:
    return next((unit for unit in units if peak >= 2 * unit[0]), units[-1])


def _draw_panel(axes: Any, panel: _Panel, every: list[Series], times: list[list[float]]) -> None:
    bounds = _BOUNDS if panel is _PANELS[0] else {}
    peak = _peak(every, *panel.lines, *bounds)
    scale, unit = _unit(panel.units, peak)
    styles: dict[str, dict[str, Any]] = {
        name: {"label": label, "color": f"C{number}"}
        for number, (name, label) in enumerate(panel.lines.items())
    }
    for name, (label, marker) in bounds.items():
        styles[name] = {
            "label": label,
            "color": "C0",
            "marker": marker,
            "linestyle": "",
            "fillstyle": "none",
        }
    for name in (name for name in styles if _peak(every, name)):
        for number, (series, moments) in enumerate(zip(every, times, strict=True)):
            # A sample between two gaps is no line, and would not show without a marker.
            is_sparse = len(moments) < _FEW_SAMPLES or (bounds and _peak([series], *bounds))
            style = {"marker": "." if is_sparse else "", "markersize": 4} | styles[name]
            style |= {"label": None} if number else {}
            axes.plot(moments, [value / scale for value in series[name]], **style)
    if limit := panel.limit and _peak(every, panel.limit):
        limit_scale, limit_unit = _unit(panel.units, limit)
        label = f"limit: {round(limit / limit_scale, 1):g} {limit_unit}".strip()
        if limit <= _NEAR * peak:
            axes.axhline(limit / scale, color="black", linestyle="--", label=label)
        else:
            axes.plot([], [], " ", label=f"{label}, off the scale")
    axes.set_ylabel(f"{panel.title}, {unit}" if unit else panel.title)
    axes.set_ylim(0, max(axes.get_ylim()[1], 1.05 * peak / scale))
    axes.grid(alpha=0.3)
    if axes.lines:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")


def draw(readings: Iterable[tuple[Run, Reading]], kind: str) -> bytes:
    """As "png" or "svg". Runs stand side by side, without the time between them."""
    by_run: dict[Run, Series] = collections.defaultdict(
        lambda: {name: array.array("d") for name in _NAMES}
    )
    for run, reading in readings:
        found = _figures(reading)
        for name, values in by_run[run].items():
            values.append(found.get(name, math.nan))
    every, lengths = list(by_run.values()), [run.summary.seconds for run in by_run]
    scale, unit = _unit(_SECONDS, sum(lengths))
    starts = [(sum(lengths[:n]) + n * 0.02 * sum(lengths)) / scale for n in range(len(lengths))]
    times = [
        [start + (moment - series["time"][0]) / scale for moment in series["time"]]
        for start, series in zip(starts, every, strict=True)
    ]
    panels = [_PANELS[0], *(panel for panel in _PANELS[1:] if _peak(every, *panel.lines))]
    figure = Figure(figsize=(10, 0.9 + 1.7 * len(panels)), layout="constrained")
    column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, panel in zip(column, panels, strict=True):
        _draw_panel(axes, panel, every, times)
        for start in starts[1:]:
            axes.axvline(start, color="grey", linewidth=0.8, linestyle=":")
    first = telling.title(next(iter(by_run)))
    figure.suptitle(first if len(every) == 1 else f"{len(every)} runs, side by side. {first}")
    column[-1].set_xlabel(unit)
    picture = io.BytesIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture, format=kind)
    return picture.getvalue()
