"""What a result means for a run: whether it fails it, and what is worth saying of it."""

import collections
import dataclasses
import enum
from collections.abc import Sequence

from loaderproof.model.verdict import Failure, Outcome, Requirement, Result, Trial


class Standing(enum.Enum):
    HELD = "held"
    FAILED = "failed"
    UNJUDGED = "unknown"
    NOT_APPLICABLE = "not applicable"
    COMPARED = "compared"  # its subject has no say
    # Only against a baseline:
    KNOWN = "known"
    BETTER = "better"
    SLOWER = "slower"
    WORSE = "worse"  # and recorded by an update, so that it fails nothing
    UNCONFIRMED = "unconfirmed"
    UNLISTED = "not in the baseline"


_ALWAYS_COUNTED = (Standing.HELD, Standing.FAILED, Standing.UNJUDGED, Standing.NOT_APPLICABLE)
NEWS = (
    Standing.FAILED,
    Standing.UNJUDGED,
    Standing.WORSE,
    Standing.UNCONFIRMED,
    Standing.SLOWER,
    Standing.BETTER,
    Standing.UNLISTED,
)


def nothing_compared(subject: str) -> str:
    return f"nothing was compared for {subject}, since the baseline lists none of these scenarios"


@dataclasses.dataclass(frozen=True)
class Ruling:
    result: Result
    standing: Standing
    requirement: Requirement  # under which ``failed`` fail again when they are replayed
    failed: tuple[Trial, ...] = ()  # the one to show comes first
    note: str = ""
    is_by_baseline: bool = False  # the first finding of each that failed is what has got worse
    is_inherited: bool = False  # from torch's loader, on which the subject is built

    @property
    def shown(self) -> Trial:
        return self.failed[0] if self.failed else self.result.worst

    @classmethod
    def by_requirement(cls, result: Result, requirement: Requirement) -> "Ruling":
        if failed := result.failures(requirement):
            finding = failed[0].findings[0]
            note = f"{finding.outcome.value}: {finding.summary}"
            return cls(result, Standing.FAILED, requirement, tuple(failed), note)
        if result.outcome in (Outcome.UNKNOWN, Outcome.NOT_APPLICABLE):
            reason = result.worst.findings[0].summary
            return cls(result, Standing(result.outcome.value), requirement, note=reason)
        delay = max(trial.delay for trial in result.trials)
        return cls(
            result, Standing.HELD, requirement, note=f"slow ({delay:.1f} s)" if delay else ""
        )

    def without_a_say(self) -> "Ruling":
        return dataclasses.replace(self, standing=Standing.COMPARED)

    @property
    def failure(self) -> Failure | None:
        if not self.failed:
            return None
        result, hits = self.result, len(self.failed)
        return Failure(
            result.subject,
            result.scenario,
            self.requirement,
            hits,
            len(result.trials),
            self.failed[0],
        )


@dataclasses.dataclass(frozen=True)
class Run:
    rulings: Sequence[Ruling]
    requirement: Requirement
    seconds: float
    baseline: str | None = None  # its file
    notes: Sequence[str] = ()  # on what the trials could not show

    @property
    def counted(self) -> list[Ruling]:
        return [ruling for ruling in self.rulings if ruling.standing is not Standing.COMPARED]

    @property
    def news(self) -> list[Ruling]:
        """The most important first."""
        return [r for standing in NEWS for r in self.rulings if r.standing is standing]

    @property
    def uncompared(self) -> list[str]:
        """The subjects of which not one result could be compared with the baseline."""
        compared = {r.result.subject for r in self.counted if r.standing is not Standing.UNLISTED}
        subjects = dict.fromkeys(ruling.result.subject for ruling in self.counted)
        return [subject.name for subject in subjects if subject not in compared]

    @property
    def standing(self) -> Standing:
        found = {ruling.standing for ruling in self.rulings}
        if self.uncompared:
            found.add(Standing.UNJUDGED)
        return next((s for s in (Standing.FAILED, Standing.UNJUDGED) if s in found), Standing.HELD)

    @property
    def conclusion(self) -> str:
        counts = collections.Counter(ruling.standing for ruling in self.counted)
        names = ", ".join(dict.fromkeys(ruling.result.subject.name for ruling in self.counted))
        tally = [f"{counts[s]} {s.value}" for s in Standing if counts[s] or s in _ALWAYS_COUNTED]
        measure = f"against {self.baseline}" if self.baseline else f"requiring {self.requirement}"
        lacks = "".join(f"; {nothing_compared(name)}" for name in self.uncompared)
        return f"{names}: {', '.join(tally)} ({measure}, {self.seconds:.0f} s){lacks}"
