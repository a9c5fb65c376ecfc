"""Writes the tables of docs/scenarios.md from the catalogue and the baselines."""

from pathlib import Path

from loaderproof.gate import baseline_file
from loaderproof.model.baseline import SLOW, Baseline
from loaderproof.model.schedule import Scenario
from loaderproof.report.markup import table
from loaderproof.scenarios import CATALOGUE

PAGE = Path(__file__).parent.parent / "docs/scenarios.md"
_MARK = "<!-- `make docs` writes all below. -->\n"
_SUBJECTS = ("torch", "torchdata", "loaderproof")


def _totals(baseline: Baseline, scenarios: list[Scenario]) -> tuple[str, str]:
    applicable = [s for s in scenarios if str(baseline[s.name]) != "not applicable"]
    safe = sum(not (baseline[s.name].is_unsafe or baseline[s.name].is_unknown) for s in applicable)
    possible = [baseline[s.name] for s in applicable if s.recoverable]
    recovered = [e for e in possible if e.symptoms <= {SLOW} and not e.is_unknown]
    slow = sum(SLOW in entry.symptoms for entry in recovered)
    of_those = f" ({slow} slow)" * bool(slow)
    return f"{safe} of {len(applicable)}", f"{len(recovered)} of {len(possible)}{of_those}"


def render() -> str:
    folder = Path(__file__).parent / "baselines"
    baselines = {name: baseline_file.read(folder / f"{name}.toml") for name in _SUBJECTS}
    loaders = [scenario for scenario in CATALOGUE if scenario.kind == "loader"]
    totals = [(name, *_totals(baseline, loaders)) for name, baseline in baselines.items()]
    parts = [table(["Loader", "Safe", "Recovered, where that is possible"], totals)]
    for family in dict.fromkeys(scenario.name.partition("/")[0] for scenario in CATALOGUE):
        members = [scenario for scenario in CATALOGUE if scenario.name.startswith(f"{family}/")]
        names = [name for name in _SUBJECTS if members[0].name in baselines[name]]
        rows = [
            [
                f"`{s.name.partition('/')[2]}`",
                s.summary,
                *(str(baselines[n][s.name]) for n in names),
            ]
            for s in members
        ]
        parts += [f"### {family}/", table(["Scenario", "What happens", *names], rows)]
    return PAGE.read_text().partition(_MARK)[0] + _MARK + "\n" + "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
