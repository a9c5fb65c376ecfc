"""The results as Markdown."""

import itertools
from collections.abc import Iterator

from bench import targets
from bench.plan import TORCH
from bench.results import Results
from loaderproof.report import markup

_TITLES = {
    "waiting": "Samples that wait",
    "remote": "JPEGs over HTTP",
    "copying": "Ten million strings",
    "speed": "Speed",
    "others": "Other workloads",
    "workers": "Number of workers",
    "start": "Starting",
    "kill": "After a kill",
    "growth": "Growth",
    "harness": "The harness",
    "monitor": "The monitor",
    "gpu": "On an accelerator",
}


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def _cell(results: Results, row: str, figure: str, with_range: bool) -> str:
    values, median = results.values(row, figure), results.median(row, figure)
    if median is None:
        return ""
    spread = f" ({number(min(values))} to {number(max(values))})"
    return number(median) + (spread if with_range and len(values) > 1 else "")


def _section(results: Results, rows: list[str]) -> str:
    figures = list(dict.fromkeys(name for row in rows for name in results.readings[row][0]))
    if not figures:
        return "Not measured: there is no accelerator."
    is_compared = any(row.endswith(f"/{TORCH}") for row in rows) and figures[0].endswith("/s")
    lines = []
    for row in rows:
        _, case, contender = row.split("/")
        cells = [_cell(results, row, figure, figure == figures[0]) for figure in figures]
        ratio = results.ratio(row, f"{row.rpartition('/')[0]}/{TORCH}", figures[0])
        compared = [f"{ratio:.1f}" if ratio else ""] if is_compared else []
        lines.append([case, contender, *compared, *cells])
    return markup.table(["", "", *(["/ torch"] if is_compared else []), *figures], lines)


def _targets(results: Results) -> Iterator[list[str]]:
    for target in targets.measured(results):
        goal = f"≥ {target.at_least:g}" if target.at_least else f"≤ {target.at_most:g}"
        yield [
            target.what,
            f"{target.measured:.2f}",
            goal,
            "met" if target.is_met else "**missed**",
        ]


def render(results: Results) -> str:
    parts = [results.machine]
    if lines := list(_targets(results)):
        parts += ["### Targets", markup.table(["Ratio", "Measured", "Target", ""], lines)]
    for table, rows in itertools.groupby(results.readings, lambda row: row.partition("/")[0]):
        parts += [f"### {_TITLES[table]}", _section(results, list(rows))]
    return "\n\n".join(parts) + "\n"
