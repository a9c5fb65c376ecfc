"""What a subject is known to do in a scenario, and what would be news."""

import dataclasses
import re
import signal
from collections.abc import Iterable, Mapping, Sequence

from loaderproof.messages import hint
from loaderproof.model.events import Limit, Unavailable
from loaderproof.model.rate import Rate
from loaderproof.model.verdict import Finding, Outcome, Trial

SLOW = Outcome.SLOW.value
_SOMETIMES = "sometimes "
_COUNTED = re.compile(r"(.*?) ?\( ?(\d{1,9}) of (\d{1,9}) ?\)")
_TIMED = re.compile(r"(.*slow): (\d{1,9}(?:\.\d+)?) ?s")
_TRIALS_IF_UNSAID = 10  # which is what a baseline of version 1 was recorded with
_LEAST_TRIALS = 2  # with a shorter record, not even a failure in every trial could be confirmed
_RECOVERED, _UNKNOWN = Outcome.RECOVERED.value, Outcome.UNKNOWN.value
_KINDS = {
    Outcome.WRONG_DATA: (
        *("lost", "repeated", "reordered", "corrupt", "overwritten", "changed"),
        *("model", "optimizer", "generator"),
    ),
    Outcome.ABORT: ("exception", "exit", *signal.Signals.__members__),
    Outcome.DAMAGE: ("torn file", "held lock", "skipped clean-up", "child", "checkpoint"),
    Outcome.UNLIKE_TORCH: ("layout", "error"),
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
# What is left behind or half done after a hang or an abort depends on just where that struck.
_CUTTING_SHORT = {Outcome.HANG, Outcome.ABORT}
_AFTERMATH = {Outcome.DAMAGE, Outcome.LEAK}


def symptom_of(finding: Finding) -> str:
    """Without the type of an exception, which is so often a race."""
    outcome, kind = finding.outcome, finding.kind
    if outcome is Outcome.ABORT and kind and kind not in _KINDS[outcome]:
        kind = "exception"
    return f"{outcome.value}: {kind}" if kind in _KINDS.get(outcome, ()) else outcome.value


def outcome_of(symptom: str) -> Outcome:
    return Outcome(symptom.partition(":")[0])


def symptoms_of(trial: Trial) -> set[str]:
    return {symptom_of(f) for f in trial.findings if f.outcome is not Outcome.UNKNOWN}


def shows(trial: Trial, symptom: str) -> bool:
    """A symptom with no kind stands for every kind."""
    return any(symptom in (seen, outcome_of(seen).value) for seen in symptoms_of(trial))


def is_out_of_reach(trial: Trial) -> bool:
    """Its fault can't be injected here, or it met a limit of ours, so another try is no use."""
    return bool(trial.history.of(Unavailable, Limit))


def in_order(symptoms: Iterable[str]) -> list[str]:
    return sorted(symptoms, key=lambda symptom: (outcome_of(symptom).rank, symptom))


def is_cut_short(symptoms: Iterable[str]) -> bool:
    return not _CUTTING_SHORT.isdisjoint(map(outcome_of, symptoms))


def _aftermath(symptoms: Iterable[str]) -> set[str]:
    return {symptom for symptom in symptoms if outcome_of(symptom) in _AFTERMATH}


def _split(word: str) -> tuple[str, Rate | None, float]:
    """A word without its rate and its time, and those two."""
    rate, seconds = None, 0.0
    if counted := _COUNTED.fullmatch(word):
        word, rate = counted[1], Rate(int(counted[2]), int(counted[3]))
        if not 0 < rate.hits <= rate.trials:
            raise ValueError(f"{word!r} can't have shown in {rate} trials")
    elif "(" in word or " of " in word:
        raise ValueError(f'{word!r} has a bad rate; write it as in "sometimes hang (1 of 12)"')
    if timed := _TIMED.fullmatch(word):
        word, seconds = timed[1], float(timed[2])
    return word, rate, seconds


def _check_symptom(word: str) -> None:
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


@dataclasses.dataclass(frozen=True)
class Entry:
    """With no symptom, the subject recovers."""

    always: frozenset[str] = frozenset()
    sometimes: frozenset[str] = frozenset()
    is_unknown: bool = False
    # By symptom, or of "recovered" if there is none. What was written by hand may have no rate.
    rates: Mapping[str, Rate] = dataclasses.field(default_factory=dict, hash=False)
    seconds: float = 0  # that it took, if it was slow

    @classmethod
    def parse(cls, words: Sequence[str]) -> "Entry":
        parts = [_split(" ".join(word.replace(":", ": ").split())) for word in words]
        words = [word for word, _, _ in parts]
        rates = {word.removeprefix(_SOMETIMES): rate for word, rate, _ in parts if rate}
        if words == [_UNKNOWN]:
            return cls(is_unknown=True)
        if words == [_RECOVERED]:
            if any(rate.share < 1 for rate in rates.values()):
                raise ValueError('list what the other trials did, as in "sometimes hang (1 of 12)"')
            return cls(rates=rates)
        for word in words:
            _check_symptom(word)
        racy = {word.removeprefix(_SOMETIMES) for word in words if word.startswith(_SOMETIMES)}
        racy |= {symptom for symptom, rate in rates.items() if rate.share < 1}
        always = frozenset(words).intersection(_SYMPTOMS).difference(racy)
        return cls(always, frozenset(racy), False, rates, max(seconds for *_, seconds in parts))

    @classmethod
    def observed(cls, trials: Sequence[Trial], earlier: "Entry | None") -> "Entry":
        """A race stays on record at its highest rate, since a few trials prove little."""
        seen = [symptoms_of(trial) for trial in trials if trial.outcome is not Outcome.UNKNOWN]
        if not seen:
            return earlier or cls(is_unknown=True)
        found = set().union(*seen)
        if whole := [symptoms for symptoms in seen if not is_cut_short(symptoms)]:
            # Or what one odd hang left behind would be excused in the trials with no hang too.
            found -= _aftermath(found).difference(*whole)
        rates = {s: Rate(sum(s in symptoms for symptoms in seen), len(seen)) for s in found}
        earlier = earlier or cls()
        for race in earlier.sometimes:
            if race not in earlier.rates:
                rates.pop(race, None)  # the user has allowed it at any rate
            elif race not in rates or rates[race].share <= earlier.rates[race].share:
                rates[race] = earlier.rates[race]
        always = frozenset(s for s, rate in rates.items() if rate.share == 1) - earlier.sometimes
        racy = earlier.sometimes.union(found) - always
        if not always and not racy:
            return cls(rates={_RECOVERED: Rate(len(seen), len(seen))})
        seconds = round(max(trial.delay for trial in trials), 1)
        return cls(always, racy, False, rates, seconds or (earlier.seconds if SLOW in racy else 0))

    def _word(self, symptom: str, *, counted: bool) -> str:
        time = f": {self.seconds:g} s" if symptom == SLOW and self.seconds > 0 else ""
        rate = f" ({self.rates[symptom]})" if counted and symptom in self.rates else ""
        return (_SOMETIMES if symptom in self.sometimes else "") + symptom + time + rate

    @property
    def _listed(self) -> list[str]:
        return in_order(self.symptoms) or [_UNKNOWN if self.is_unknown else _RECOVERED]

    def __str__(self) -> str:
        """With only the rates of races."""
        return ", ".join(self._word(s, counted=s in self.sometimes) for s in self._listed)

    @property
    def words(self) -> list[str]:
        return [self._word(symptom, counted=True) for symptom in self._listed]

    @property
    def symptoms(self) -> frozenset[str]:
        return self.always | self.sometimes

    @property
    def is_unsafe(self) -> bool:
        return any(outcome_of(symptom).is_unsafe for symptom in self.symptoms)

    @property
    def trials(self) -> int:
        """That it rests on; 0 if it does not say."""
        return min((rate.trials for rate in self.rates.values()), default=0)

    def new_in(self, trial: Trial) -> set[str]:
        """What it does not allow for at all. Being slow is always allowed."""
        allowed = {*self.symptoms, SLOW}
        if _NO_BETTER_THAN_AN_ERROR.intersection(map(outcome_of, allowed)):
            allowed.add(Outcome.CLEAN_ERROR.value)
        seen = symptoms_of(trial)
        new = {s for s in seen if allowed.isdisjoint({s, outcome_of(s).value})}
        # A hang that is now a delay was recorded before anyone could see what it leaves behind.
        has_come_free = SLOW in seen - self.symptoms and Outcome.HANG.value in self.symptoms
        return new - _aftermath(new) if has_come_free or is_cut_short(seen - new) else new

    def races_in(self, trial: Trial) -> set[str]:
        """The races that showed, of those that are allowed only near their recorded rate."""
        races = {race for race in self.sometimes - {SLOW} if race in self.rates}
        any_kind = self.symptoms - self.rates.keys()
        return {r for r in races if shows(trial, r) and outcome_of(r).value not in any_kind}

    def rate_of(self, symptom: str) -> Rate:
        """Of a race, or of what is not listed and so showed in none of its trials."""
        trials = max(self.trials or _TRIALS_IF_UNSAID, _LEAST_TRIALS)
        return self.rates.get(symptom, Rate(0, trials))

    def gone_from(self, trials: Sequence[Trial]) -> frozenset[str]:
        return frozenset(s for s in self.always if not any(shows(trial, s) for trial in trials))


Baseline = Mapping[str, Entry]  # by scenario
