"""Runs what is missing, each loader in its environment, and builds the page from all there is."""

import argparse
import subprocess
import sys
from pathlib import Path

from loaderproof import adapters, scenarios
from loaderproof.cli import usage
from loaderproof.harness.runner import SubjectError, default_jobs
from loaderproof.messages import hint
from scorecard import cells, environments, measuring, site

_TOO_LONG = "shutdown/300-recreations"  # for some loaders, as long as all the others together
_CATALOGUE = [s for s in scenarios.select([], ["loader"]) if s.name != _TOO_LONG]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="make scorecard ARGS=", description=__doc__)
    add = parser.add_argument
    add("loaders", nargs="*", metavar="LOADER", help="run only these (default: all)")
    add("--only", action="append", default=[], metavar="GLOB", help="run only these scenarios")
    add("--again", action="store_true", help="run them even if they have results")
    add("--scripts", choices=("none", "causes", "all"), default="causes", help="which to try out")
    add("--page-only", action="store_true", help="run nothing")
    add("--here", action="store_true", help="use this Python's packages, and install nothing")
    add("--jobs", type=usage.positive, default=default_jobs(), metavar="N")
    add("--out", type=Path, default=Path("out/scorecard"), metavar="DIR")
    add("--part", help=argparse.SUPPRESS)  # the one loader that this process runs
    return parser


def _run_part(loader: str, arguments: argparse.Namespace) -> None:
    chosen = scenarios.select(arguments.only, ["loader"], _CATALOGUE)
    measuring.measure(arguments.out, loader, chosen, arguments.jobs, again=arguments.again)
    if arguments.scripts != "none":
        column = cells.column(arguments.out, loader, _CATALOGUE)
        column = [cell for cell in column if cell.record.scenario in chosen]
        measuring.try_scripts(
            arguments.out, column, arguments.jobs, every=arguments.scripts == "all"
        )


def _publish(folder: Path) -> int:
    found = [cell for name in adapters.BUILT_IN for cell in cells.column(folder, name, _CATALOGUE)]
    if not found:
        sys.exit(f"scorecard: {folder} holds no results yet")
    card = cells.Card(found, _CATALOGUE)
    site.write(card, folder)
    for cell in card.unread:
        print(f"Not in readings.py: {cell.loader} {cell.name}: {cell.finding.signature}")
    print(f"{folder / 'index.html'}: {len(found)} cells, and {card.missing} not yet run")
    return int(bool(card.unread))


def main(words: list[str]) -> int:
    parser = _parser()
    arguments = parser.parse_args(words)
    for name in set(arguments.loaders).difference(adapters.BUILT_IN):
        parser.error(f"there is no loader {name!r}; {hint(name, adapters.BUILT_IN)}")
    try:
        scenarios.select(arguments.only, ["loader"], _CATALOGUE)
        if arguments.part:
            _run_part(arguments.part, arguments)
            return 0
        for name in [] if arguments.page_only else arguments.loaders or adapters.BUILT_IN:
            if arguments.here:
                _run_part(name, arguments)
            elif status := subprocess.call(
                [environments.python_for(name), "-m", "scorecard", *words, f"--part={name}"]
            ):
                return status
    except (SubjectError, scenarios.NoMatchError) as error:
        parser.error(str(error))
    return _publish(arguments.out)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
