"""The chart of the headline workloads."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from bench.plan import HEADLINES, LIMIT, OURS, PEERS, TORCH
from bench.results import Results

_COLOURS = {OURS: "#0b6fb8", TORCH: "#4d4d4d"}
_SPEED = "batches/s"


def draw(results: Results, path: Path) -> None:
    cases = [name for name in HEADLINES if results.median(f"speed/{name}/{TORCH}", _SPEED)]
    figure = Figure(figsize=(3 * len(cases) + 1.5, 3.2), layout="constrained")
    contenders = [*reversed(PEERS), TORCH, OURS]
    for axes, case in zip(
        figure.subplots(1, len(cases), sharey=True, squeeze=False)[0], cases, strict=True
    ):
        base = results.median(f"speed/{case}/{TORCH}", _SPEED) or 1
        for height, contender in enumerate(contenders):
            row = f"speed/{case}/{contender}"
            if median := results.median(row, _SPEED):
                low, high = (pick(results.values(row, _SPEED)) / base for pick in (min, max))
                axes.barh(height, median / base, color=_COLOURS.get(contender, "#b5b5b5"))
                axes.hlines(height, low, high, color="black", linewidth=0.7)
                axes.text(high, height, f" {median / base:.1f}×", va="center", fontsize=9)
        limit = results.median(f"speed/{case}/{LIMIT}", _SPEED)
        axes.set_title(HEADLINES[case], fontsize=9.5)
        axes.set_xlabel(f"with no transport: {limit / base:.1f}×" if limit else "", fontsize=9)
        axes.set_yticks(range(len(contenders)), contenders)
        axes.set_xticks([])
        axes.margins(x=0.25)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Batches a second, relative to torch's DataLoader (median and range)")
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "loaderproof"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
