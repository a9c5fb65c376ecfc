"""Writes the tables of docs/scenarios.md from the catalogue and the baselines."""

from pathlib import Path

from loaderproof.gate import baseline_file
from loaderproof.model.baseline import Baseline, Entry
from loaderproof.model.schedule import Scenario
from loaderproof.scenarios import CATALOGUE

PAGE = Path(__file__).parent.parent / "docs/scenarios.md"
_MARK = "<!-- `make docs` writes all below. -->\n"
_SUBJECTS = ("torch", "torchdata", "loaderproof")


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _totals(baseline: Baseline, scenarios: list[Scenario]) -> tuple[str, str]:
    applicable = [s for s in scenarios if str(baseline[s.name]) != "not applicable"]
    safe = sum(not baseline[s.name].is_unsafe for s in applicable)
    possible = [baseline[s.name] for s in applicable if s.recoverable]
    return f"{safe} of {len(applicable)}", f"{possible.count(Entry())} of {len(possible)}"


def render() -> str:
    folder = Path(__file__).parent / "baselines"
    baselines = {name: baseline_file.read(folder / f"{name}.toml") for name in _SUBJECTS}
    loaders = [scenario for scenario in CATALOGUE if scenario.kind == "loader"]
    lines = ["", _row("Loader", "Safe", "Recovered, where that is possible"), _row(*["---"] * 3)]
    lines += [_row(name, *_totals(baseline, loaders)) for name, baseline in baselines.items()]
    for family in dict.fromkeys(scenario.name.partition("/")[0] for scenario in CATALOGUE):
        members = [scenario for scenario in CATALOGUE if scenario.name.startswith(f"{family}/")]
        names = [name for name in _SUBJECTS if members[0].name in baselines[name]]
        lines += ["", f"### {family}/", "", _row("Scenario", "What happens", *names)]
        lines.append(_row(*["---"] * (2 + len(names))))
        for scenario in members:
            entries = [baselines[name][scenario.name] for name in names]
            lines.append(_row(f"`{scenario.name.partition('/')[2]}`", scenario.summary, *entries))
    return PAGE.read_text().partition(_MARK)[0] + _MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
