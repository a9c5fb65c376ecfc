"""The catalogue."""

import fnmatch
from collections.abc import Collection, Sequence

from loaderproof.messages import hint
from loaderproof.model.schedule import Scenario, SubjectKind
from loaderproof.scenarios import (
    commands,
    data,
    habits,
    kills,
    modes,
    proc,
    resources,
    resumes,
    shutdown,
    signals,
    storage,
    trainings,
)

CATALOGUE: tuple[Scenario, ...] = tuple(
    scenario
    for family in (data, signals, kills, shutdown, proc, resources, storage, habits, modes, resumes)
    for scenario in family.SCENARIOS
)
WITH_PROGRAMS = (
    *CATALOGUE,
    *commands.SCENARIOS,
    *storage.FOR_COMMANDS,
    *trainings.SCENARIOS,
)  # a name is unique only within its kind


class NoMatchError(ValueError):
    """A pattern selects no scenario."""


def _matches(scenario: Scenario, pattern: str) -> bool:
    return fnmatch.fnmatchcase(scenario.name, pattern)


def select(
    patterns: Sequence[str],
    kinds: Collection[SubjectKind],
    among: Sequence[Scenario] = WITH_PROGRAMS,
) -> list[Scenario]:
    """The scenarios for these kinds of subject that match any of the globs; all, given none."""
    pool = [scenario for scenario in among if scenario.kind in kinds]
    for pattern in patterns:
        if any(_matches(scenario, pattern) for scenario in pool):
            continue
        if {"loader", "monitor"} >= set(kinds) and (
            others := [s for s in among if _matches(s, pattern)]
        ):
            kind = others[0].kind
            raise NoMatchError(f"{pattern!r} matches only {kind} scenarios, and no {kind} is named")
        names = [scenario.name for scenario in pool]
        families = [name.partition("/")[0] + "/*" for name in names]
        flag = " --command" if "command" in kinds else " --resume" if "training" in kinds else ""
        advice = hint(pattern, names + families, f"see 'loaderproof list{flag}'")
        raise NoMatchError(f"no scenario matches {pattern!r}; {advice}")
    return [s for s in pool if not patterns or any(_matches(s, pattern) for pattern in patterns)]
