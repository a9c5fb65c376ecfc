"""The chart of the headline workloads."""

import statistics
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from bench.plan import HEADLINES, LIMIT, OURS, PEERS, TORCH, WAITING
from bench.results import Results

_COLOURS = {OURS: "#0b6fb8", TORCH: "#4d4d4d"}
_SPEED = "batches/s"
_COLUMNS = 4
_CASES = {
    **{f"speed/{name}": title for name, title in HEADLINES.items()},
    **{f"waiting/{name}": title for name, title in WAITING.items()},
    "remote/jpeg": "32 JPEGs over HTTP, 50 ms away",
}


def _draw_case(axes: Any, results: Results, case: str) -> None:
    base, contenders = (
        results.median(f"{case}/{TORCH}", _SPEED) or 1,
        [*reversed(PEERS), TORCH, OURS],
    )
    contenders = [who for who in contenders if results.median(f"{case}/{who}", _SPEED)]
    for height, contender in enumerate(contenders, len(PEERS) + 2 - len(contenders)):
        values = [value / base for value in results.values(f"{case}/{contender}", _SPEED)]
        median = statistics.median(values)
        axes.barh(height, median, color=_COLOURS.get(contender, "#b5b5b5"))
        axes.hlines(height, min(values), max(values), color="black", linewidth=0.7)
        axes.text(max(values), height, f" {median:.1f}×", va="center", fontsize=9)
    limit = results.median(f"{case}/{LIMIT}", _SPEED)
    axes.set_title(_CASES[case], fontsize=9.5)
    axes.set_xlabel(f"the limit: {limit / base:.1f}×" if limit else "", fontsize=9)
    axes.set_yticks(range(len(PEERS) + 2 - len(contenders), len(PEERS) + 2), contenders, fontsize=9)
    axes.set_ylim(-0.6, len(PEERS) + 1.6)
    axes.set_xticks([])
    axes.margins(x=0.3)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(results: Results, path: Path) -> None:
    cases = [case for case in _CASES if results.median(f"{case}/{TORCH}", _SPEED)]
    rows, columns = -(-len(cases) // _COLUMNS), min(len(cases), _COLUMNS)
    figure = Figure(figsize=(3.6 * columns + 0.4, 2.7 * rows + 0.4), layout="constrained")
    for number, case in enumerate(cases, 1):
        _draw_case(figure.add_subplot(rows, columns, number), results, case)
    figure.suptitle("Batches a second, relative to torch's DataLoader (median and range)")
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "loaderproof"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
