"""Writes the tables of docs/scenarios.md from the catalogue and the baselines."""

from pathlib import Path

from loaderproof.gate import baseline_file
from loaderproof.model.baseline import SLOW, Baseline, Entry, outcome_of
from loaderproof.model.schedule import Scenario
from loaderproof.report.markup import table
from loaderproof.scenarios import CATALOGUE

PAGE = Path(__file__).parent.parent / "docs/scenarios.md"
_MARK = "<!-- `make docs` writes all below. -->\n"
_SUBJECTS = ("torch", "torchdata", "loaderproof")


def _only_leaves_files(entry: Entry) -> bool:
    return {s for s in entry.symptoms if outcome_of(s).is_unsafe} == {"leak: temp files"}


def _totals(baseline: Baseline, scenarios: list[Scenario]) -> tuple[str, ...]:
    applicable = {s: e for s in scenarios if str(e := baseline[s.name]) != "not applicable"}
    safe = sum(not (entry.is_unsafe or entry.is_unknown) for entry in applicable.values())
    untidy = sum(map(_only_leaves_files, applicable.values()))
    possible = [entry for scenario, entry in applicable.items() if scenario.recoverable]
    recovered = [entry for entry in possible if entry.symptoms <= {SLOW} and not entry.is_unknown]
    slow = sum(SLOW in entry.symptoms for entry in recovered)
    return (
        f"{safe} of {len(applicable)}",
        str(untidy),
        f"{len(recovered)} of {len(possible)}" + (f" ({slow} slow)" if slow else ""),
    )


def render() -> str:
    folder = Path(__file__).parent / "baselines"
    baselines = {name: baseline_file.read(folder / f"{name}.toml") for name in _SUBJECTS}
    # Our plain loader has no state, so its column shows our stateful one where that is needed.
    stateful = baseline_file.read(folder / "stateful.toml")
    baselines["loaderproof"] = {**baselines["loaderproof"], **stateful}
    loaders = [scenario for scenario in CATALOGUE if scenario.kind == "loader"]
    totals = [(name, *_totals(baseline, loaders)) for name, baseline in baselines.items()]
    titles = ["Safe", "Unsafe only for files left in `TMPDIR`", "Recovered, where that is possible"]
    parts = [table(["Loader", *titles], totals)]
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
