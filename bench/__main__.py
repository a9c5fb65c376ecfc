"""Measures the loader beside its peers. Exits 1 if a target is missed, and 2 on an error."""

import argparse
import fnmatch
import importlib.metadata
import os
import platform
import sys
from pathlib import Path

from bench import plan, readings, tables, targets
from bench.results import Results

_PACKAGES = ("torch", "torchdata", "spdl", "grain")


def _machine() -> str:
    names = [
        line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line
    ]
    cpu = names[0].partition(":")[2].strip() if names else platform.machine()
    installed = {package.name: package.version for package in importlib.metadata.distributions()}
    parts = [
        f"{len(os.sched_getaffinity(0))} cores of {cpu}",
        f"Linux {'.'.join(platform.release().split('.')[:2])}",
        f"Python {platform.python_version()}",
        *(f"{name} {installed[name]}" for name in _PACKAGES if name in installed),
    ]
    return f"Measured on {', '.join(parts)}."


def _measure(rows: list[plan.Row], rounds: int, path: Path) -> Results:
    results = Results(_machine())
    for number in range(rounds):
        for row in rows:
            earlier = results.readings.get(row.name, [])
            is_minor = row.table == "speed" and row.contender in plan.PEERS[1:]  # for no target
            # An empty reading says that it can't be taken here.
            if ((is_minor or row.is_steady) and earlier) or {} in earlier:
                continue
            print(f"round {number + 1} of {rounds}: {row.name}", file=sys.stderr)
            results.readings[row.name] = [*earlier, readings.take(row.experiment)]
            results.save(path)
    return results


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--only", action="append", metavar="GLOB", help="of TABLE/CASE/CONTENDER")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5, help="that a speed is timed for")
    parser.add_argument("--out", type=Path, default=Path("out/bench"), metavar="DIR")
    parser.add_argument("--show", type=Path, metavar="FILE", help="use saved results")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not 0 <= arguments.seconds <= 60:
        parser.error("--rounds must be 1 or more, and --seconds from 0 to 60")
    rows = plan.rows(arguments.seconds)
    for glob in arguments.only or ():
        if not fnmatch.filter((row.name for row in rows), glob):
            parser.error(f"{glob!r} matches no row. They have names like {rows[0].name!r}.")
    rows = [r for r in rows if any(fnmatch.fnmatch(r.name, g) for g in arguments.only or "*")]
    out: Path = arguments.out
    try:
        out.mkdir(parents=True, exist_ok=True)
        saved = arguments.show and Results.load(arguments.show)
        results = saved or _measure(rows, arguments.rounds, out / "results.json")
    except (OSError, ValueError, readings.ReadingError) as error:
        parser.exit(2, f"bench: {error}\n")
    text = tables.render(results)
    (out / "results.md").write_text(text)
    print(text)
    if any(results.median(f"speed/{name}/{plan.TORCH}", "batches/s") for name in plan.HEADLINES):
        from bench import chart  # only now, so that no reading shares NumPy's pages with us

        chart.draw(results, out / "speed.svg")
        print(f"The chart is {out / 'speed.svg'}.")
    return 0 if all(target.is_met for target in targets.measured(results)) else 1


if __name__ == "__main__":
    sys.exit(main())
