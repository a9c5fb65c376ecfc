"""What a subject is known to do in a scenario, and what would be news."""

import dataclasses
import signal
from collections.abc import Iterable, Mapping, Sequence

from loaderproof.messages import hint
from loaderproof.model.verdict import Finding, Outcome, Trial

_SOMETIMES = "sometimes "
_RECOVERED, _UNKNOWN = Outcome.RECOVERED.value, Outcome.UNKNOWN.value
_KINDS = {
    Outcome.WRONG_DATA: ("lost", "repeated", "reordered", "corrupt", "overwritten", "changed"),
    Outcome.ABORT: ("exception", "exit", *signal.Signals.__members__),
    Outcome.LEAK: ("processes", "zombies", "threads", "descriptors", "shared memory", "temp files"),
}
_SYMPTOMS = (
    *(outcome.value for outcome in Outcome if outcome.value not in (_RECOVERED, _UNKNOWN)),
    *(f"{outcome.value}: {kind}" for outcome, kinds in _KINDS.items() for kind in kinds),
)
# After one of these, a clean error is no step back.
_NO_BETTER_THAN_AN_ERROR = {
    Outcome.WRONG_DATA,
    Outcome.ABORT,
    Outcome.LOST_INTERRUPT,
    Outcome.HANG,
    Outcome.NOT_APPLICABLE,
}


def symptom_of(finding: Finding) -> str:
    """Without the type of an exception, which is so often a race."""
    outcome, kind = finding.outcome, finding.kind
    if outcome is Outcome.ABORT and kind and kind not in _KINDS[outcome]:
        kind = "exception"
    return outcome.value + f": {kind}" * (kind in _KINDS.get(outcome, ()))


def outcome_of(symptom: str) -> Outcome:
    return Outcome(symptom.partition(":")[0])


def symptoms_of(trial: Trial) -> set[str]:
    return {symptom_of(f) for f in trial.findings if f.outcome is not Outcome.UNKNOWN}


def in_order(symptoms: Iterable[str]) -> list[str]:
    return sorted(symptoms, key=lambda symptom: (outcome_of(symptom).rank, symptom))


@dataclasses.dataclass(frozen=True)
class Entry:
    """With no symptom, the subject recovers."""

    always: frozenset[str] = frozenset()
    sometimes: frozenset[str] = frozenset()
    is_unknown: bool = False

    @classmethod
    def parse(cls, words: Sequence[str]) -> "Entry":
        words = [" ".join(word.replace(":", ": ").split()) for word in words]
        if words in ([_RECOVERED], [_UNKNOWN]):
            return cls(is_unknown=words == [_UNKNOWN])
        for word in words:
            if word.removeprefix(_SOMETIMES) in (_RECOVERED, _UNKNOWN):
                raise ValueError(
                    f"{word.removeprefix(_SOMETIMES)!r} must stand alone; "
                    'a race is written as in "sometimes hang"'
                )
            if word.removeprefix(_SOMETIMES) not in _SYMPTOMS:
                choices = [_RECOVERED, _UNKNOWN, *_SYMPTOMS, *(_SOMETIMES + s for s in _SYMPTOMS)]
                outcomes = ", ".join(outcome.value for outcome in Outcome)
                advice = hint(word, choices, f"there are {outcomes}")
                raise ValueError(f"{word!r} is not an outcome; {advice}")
        racy = {word.removeprefix(_SOMETIMES) for word in words if word.startswith(_SOMETIMES)}
        return cls(frozenset(words).intersection(_SYMPTOMS).difference(racy), frozenset(racy))

    @classmethod
    def observed(cls, trials: Sequence[Trial], earlier: "Entry | None") -> "Entry":
        """A race stays on record, since a few trials without it prove little."""
        seen = [symptoms_of(trial) for trial in trials if trial.outcome is not Outcome.UNKNOWN]
        if not seen:
            return earlier or cls(is_unknown=True)
        racy = earlier.sometimes if earlier else frozenset()
        always = frozenset(set.intersection(*seen)) - racy
        return cls(always, racy.union(*seen) - always)

    def __str__(self) -> str:
        return ", ".join(self.words)

    @property
    def words(self) -> list[str]:
        listed = [_SOMETIMES * (s in self.sometimes) + s for s in in_order(self.symptoms)]
        return listed or [_UNKNOWN if self.is_unknown else _RECOVERED]

    @property
    def symptoms(self) -> frozenset[str]:
        return self.always | self.sometimes

    @property
    def is_unsafe(self) -> bool:
        return any(outcome_of(symptom).is_unsafe for symptom in self.symptoms)

    def new_in(self, trial: Trial) -> set[str]:
        allowed = set(self.symptoms)
        if _NO_BETTER_THAN_AN_ERROR.intersection(map(outcome_of, allowed)):
            allowed.add(Outcome.CLEAN_ERROR.value)
        seen = symptoms_of(trial)
        new = {s for s in seen if allowed.isdisjoint({s, outcome_of(s).value})}
        # What is left behind after one of these depends on just where it struck.
        if {Outcome.HANG, Outcome.ABORT}.intersection(map(outcome_of, seen - new)):
            return {symptom for symptom in new if outcome_of(symptom) is not Outcome.LEAK}
        return new

    def gone_from(self, trials: Sequence[Trial]) -> frozenset[str]:
        seen = {symptom for trial in trials for symptom in symptoms_of(trial)}
        return self.always - seen - {outcome_of(symptom).value for symptom in seen}


Baseline = Mapping[str, Entry]  # by scenario
