"""Grades each stored trial, and sums the grades up."""

import collections
import dataclasses
import enum
from collections.abc import Iterable, Sequence
from pathlib import Path

from loaderproof import standalone
from loaderproof.model.ruling import Ruling
from loaderproof.model.schedule import Scenario, Subject
from loaderproof.model.verdict import Failure, Finding, Outcome, Result
from scorecard import readings, store
from scorecard.readings import Reading

OURS = "loaderproof"
_PLAIN = "data/two-epochs"


class Grade(enum.Enum):
    """From the best to the worst, and then those that count neither way."""

    RECOVERED = "recovered"
    SLOW = "recovered late"
    ERROR = "clean error"
    UNTIDY = "untidy"  # alarming output, or temporary files or zombies left
    FAILED = "failed"
    EXCUSED = "not its doing"
    UNKNOWN = "unknown"
    NOT_APPLICABLE = "not applicable"

    @property
    def rank(self) -> int:
        return list(Grade).index(self)

    @property
    def counts(self) -> bool:
        return self.rank <= Grade.FAILED.rank


COUNTED = [grade for grade in Grade if grade.counts]
_GRADES = {
    Outcome.SLOW: Grade.SLOW,
    Outcome.CLEAN_ERROR: Grade.ERROR,
    Outcome.NOISE: Grade.UNTIDY,
    Outcome.UNKNOWN: Grade.UNKNOWN,
    Outcome.NOT_APPLICABLE: Grade.NOT_APPLICABLE,
}


def _grade_of(finding: Finding) -> Grade:
    is_litter = finding.outcome is Outcome.LEAK and finding.kind in ("temp files", "zombies")
    return Grade.UNTIDY if is_litter else _GRADES.get(finding.outcome, Grade.FAILED)


@dataclasses.dataclass(frozen=True)
class Cell:
    record: store.Record
    usual: frozenset[str]  # kinds of leak that it has with no fault too, which count once

    @property
    def loader(self) -> str:
        return self.record.loader

    @property
    def name(self) -> str:
        return self.record.scenario.name

    @property
    def finding(self) -> Finding | None:
        """The one that decides the grade."""
        findings = self.record.trial.findings
        own = (f for f in findings if f.outcome is not Outcome.LEAK or f.kind not in self.usual)
        # A trial whose fault did not land says nothing, unless it has failed all the same.
        return max(
            own, key=lambda f: (_grade_of(f) is Grade.FAILED, _grade_of(f).rank), default=None
        )

    @property
    def reading(self) -> Reading | None:
        found = self.finding
        is_failed = found and _grade_of(found) is Grade.FAILED
        return readings.of(self.loader, self.name, found) if found and is_failed else None

    @property
    def grade(self) -> Grade:
        if self.reading and self.reading.excuses:
            return Grade.EXCUSED
        if self.reading and self.reading.is_minor:
            return Grade.UNTIDY
        return _grade_of(self.finding) if self.finding else Grade.RECOVERED

    @property
    def words(self) -> str:
        return self.finding.outcome.value if self.grade is Grade.FAILED else self.grade.value

    @property
    def ruling(self) -> Ruling:
        result = Result(Subject("loader", self.loader), self.record.scenario, (self.record.trial,))
        return Ruling.by_requirement(result, "safety")

    def script(self) -> str:
        """Raises InexpressibleError, with the reason, if there is none."""
        if self.grade not in (Grade.ERROR, Grade.UNTIDY, Grade.FAILED, Grade.EXCUSED):
            raise standalone.InexpressibleError("nothing went wrong that a script could show")
        result, trial = self.ruling.result, self.record.trial.led_by(self.finding)
        return standalone.write(Failure(result.subject, result.scenario, "recovery", 1, 1, trial))


def column(folder: Path, loader: str, scenarios: Sequence[Scenario]) -> list[Cell]:
    records = [record for each in scenarios if (record := store.load(folder, loader, each))]
    plain = [f for r in records if r.scenario.name == _PLAIN for f in r.trial.findings]
    usual = frozenset(finding.kind for finding in plain if finding.outcome is Outcome.LEAK)
    return [Cell(r, frozenset() if r.scenario.name == _PLAIN else usual) for r in records]


@dataclasses.dataclass(frozen=True)
class Tally:
    counts: collections.Counter[Grade]

    @classmethod
    def of(cls, cells: Iterable[Cell]) -> "Tally":
        return cls(collections.Counter(cell.grade for cell in cells if cell.grade.counts))

    @property
    def total(self) -> int:
        return self.counts.total()

    @property
    def shares(self) -> list[tuple[Grade, float]]:
        return [(grade, self.counts[grade] / self.total) for grade in COUNTED if self.counts[grade]]

    def __str__(self) -> str:
        return f"{self.total - self.counts[Grade.FAILED]}/{self.total}" if self.total else "n/a"


class Card:
    def __init__(self, cells: Sequence[Cell], scenarios: Sequence[Scenario]) -> None:
        self.cells = cells
        self.at = {(cell.loader, cell.name): cell for cell in cells}
        self.versions = {cell.loader: cell.record.versions for cell in cells}
        self.loaders = list(self.versions)
        self.families: dict[str, list[Scenario]] = {}
        for scenario in scenarios:
            if self.row(scenario):
                self.families.setdefault(scenario.name.partition("/")[0], []).append(scenario)
        self.missing = len(self.loaders) * len(scenarios) - len(cells)

    def row(self, scenario: Scenario) -> list[Cell]:
        return [cell for each in self.loaders if (cell := self.at.get((each, scenario.name)))]

    def tally(self, loader: str, family: str = "") -> Tally:
        mine = (cell for cell in self.cells if cell.loader == loader)
        return Tally.of(cell for cell in mine if not family or cell.name.startswith(f"{family}/"))

    def version(self, loader: str) -> str:
        return next(iter(self.versions[loader].values())).partition("+")[0]

    @property
    def unread(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.grade is Grade.FAILED and not cell.reading]

    @property
    def better_than_ours(self) -> list[tuple[Cell, list[Cell]]]:
        found = []
        for ours in (cell for cell in self.cells if cell.loader == OURS and cell.grade.counts):
            row = self.row(ours.record.scenario)
            if better := [cell for cell in row if cell.grade.rank < ours.grade.rank]:
                found.append((ours, better))
        return found
