"""Results laid out as tables, whatever shows them."""

import collections
import dataclasses
import typing
from collections.abc import Sequence

from loaderproof.model.baseline import symptom_of
from loaderproof.model.ruling import Ruling
from loaderproof.model.schedule import SubjectKind
from loaderproof.model.verdict import Outcome, Result
from loaderproof.report import harm
from loaderproof.report.markup import printable

_MAX_NAMES = 2


@dataclasses.dataclass(frozen=True)
class Table:
    titles: list[str]  # one for each subject
    rows: dict[str, list[Ruling]]  # by scenario
    totals: dict[str, list[str]]


def label(result: Result) -> str:
    """In the words of a baseline, with the most harmful first."""
    names = [symptom_of(finding) for finding in harm.ranked(result.worst)] or ["recovered"]
    text = ", ".join([*names[:_MAX_NAMES], *["…"] * (len(names) > _MAX_NAMES)])
    if delay := result.worst.delay:
        text += f"{'' if result.outcome is Outcome.SLOW else ', slow'} ({delay:.1f} s)"
    if result.hits < len(result.trials):
        text += f" ({result.hits} of {len(result.trials)})"
    return text


def _safe(results: Sequence[Result]) -> str:
    counts = collections.Counter(result.outcome for result in results)
    safe = counts[Outcome.RECOVERED] + counts[Outcome.SLOW] + counts[Outcome.CLEAN_ERROR]
    return f"{safe} of {len(results) - counts[Outcome.NOT_APPLICABLE]}"


def _recovered(results: Sequence[Result]) -> str:
    possible = [
        result.outcome
        for result in results
        if result.scenario.recoverable and result.outcome is not Outcome.NOT_APPLICABLE
    ]
    slow = possible.count(Outcome.SLOW)
    text = f"{possible.count(Outcome.RECOVERED) + slow} of {len(possible)}"
    return f"{text} ({slow} slow)" if slow else text


def glossary(rulings: Sequence[Ruling]) -> dict[str, str]:
    """What the words mean that the table has, with the most harmful first."""
    found = (finding for r in rulings for finding in harm.ranked(r.result.worst)[:_MAX_NAMES])
    names = sorted(set(map(symptom_of, found)), key=harm.rank)
    return {harm.word_of(name): f"the job {harm.meaning(name)}" for name in names}


def by_family(table: Table) -> dict[str, list[str]]:
    """How many of each family's scenarios are safe."""
    families = collections.defaultdict(list)
    for name, row in table.rows.items():
        families[f"{name.partition('/')[0]}/*"].append([ruling.result for ruling in row])
    return {
        name: [
            "not applicable" if (safe := _safe(column)) == "0 of 0" else f"{safe} safe"
            for column in zip(*rows, strict=True)
        ]
        for name, rows in families.items()
    }


def tables(rulings: Sequence[Ruling]) -> list[Table]:
    """One for each kind of subject."""
    found = []
    for kind in typing.get_args(SubjectKind):
        rows: dict[str, list[Ruling]] = {}
        for ruling in rulings:
            if ruling.result.subject.kind == kind:
                rows.setdefault(ruling.result.scenario.name, []).append(ruling)
        columns = [[r.result for r in column] for column in zip(*rows.values(), strict=True)]
        names = [printable(column[0].subject.name) for column in columns]
        titles = (
            ["as it is", "hardened"][: len(names)] if kind in ("command", "training") else names
        )
        totals = {
            "safe": list(map(_safe, columns)),
            "recovered, where possible": list(map(_recovered, columns)),
        }
        if rows:
            found.append(Table(titles, rows, totals))
    return found
