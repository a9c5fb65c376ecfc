"""Rules on results against a baseline, with further trials where one would not be fair."""

import collections
import dataclasses
import functools
from collections.abc import Collection, Sequence

from loaderproof.gate.suspicion import Suspicion, suspicions
from loaderproof.gate.toml import ConfigError
from loaderproof.harness.runner import Runner
from loaderproof.model.baseline import (
    SLOW,
    Baseline,
    Entry,
    in_order,
    is_out_of_reach,
    outcome_of,
    shows,
    symptom_of,
)
from loaderproof.model.rate import MAX_TRIALS
from loaderproof.model.ruling import Ruling, Standing
from loaderproof.model.schedule import Subject
from loaderproof.model.verdict import Outcome, Requirement, Result, Trial

_TRIES_TO_LAND = 3
# No race is new in so many scenarios at once. Those that leak are the most common.
_WIDESPREAD, _WIDESPREAD_LEAK = 5, 10
_NOT_APPLICABLE = Outcome.NOT_APPLICABLE.value


def check_subjects(subjects: Sequence[Subject]) -> None:
    if len({subject.kind for subject in subjects}) < len(subjects):
        raise ConfigError("a baseline is for one loader and one monitor; name no more than that")


def entry_for(baseline: Baseline, name: str) -> Entry | None:
    """None if there is nothing to compare that scenario with."""
    entry = baseline.get(name)
    return None if entry is None or entry.is_unknown else entry


def _proves_nothing(trial: Trial, entry: Entry) -> bool:
    if trial.outcome is Outcome.NOT_APPLICABLE:
        return _NOT_APPLICABLE not in entry.symptoms
    return trial.outcome is Outcome.UNKNOWN


def judged(result: Result, entry: Entry) -> tuple[Trial, ...]:
    return tuple(trial for trial in result.trials if not _proves_nothing(trial, entry))


def _blaming(result: Result, entry: Entry, suspicion: Suspicion, standing: Standing) -> Ruling:
    symptom = suspicion.symptom
    failed = tuple(
        trial.led_by(next(f for f in trial.findings if symptom in (symptom_of(f), f.outcome.value)))
        for trial in suspicion.showing
    )
    requirement: Requirement = "safety" if outcome_of(symptom).is_unsafe else "recovery"
    note = f"{symptom} in {len(failed)} of {len(result.trials)} trials; the baseline has {entry}"
    return Ruling(result, standing, requirement, failed, note, is_by_baseline=True)


def _unlisted(result: Result) -> Ruling:
    plain = Ruling.by_requirement(result, "safety")
    if result.outcome is Outcome.WRONG_DATA:
        return dataclasses.replace(plain, note=f"{plain.note}; the baseline does not list it")
    note = plain.note or result.outcome.value
    return dataclasses.replace(plain, standing=Standing.UNLISTED, note=note)


def within(result: Result, baseline: Baseline) -> Ruling:
    """For a result that is known to be no worse than the baseline."""
    if (entry := entry_for(baseline, result.scenario.name)) is None:
        return _unlisted(result)
    if not (trials := judged(result, entry)):
        note = f"{result.worst.findings[0].summary}; the baseline has {entry}"
        return Ruling(result, Standing.UNJUDGED, "safety", note=note)
    plain = Ruling.by_requirement(dataclasses.replace(result, trials=trials), "safety")
    delay = max(trial.delay for trial in trials)
    is_newly_slow = SLOW not in entry.symptoms and any(shows(trial, SLOW) for trial in trials)
    # Load hides a delay, since only idle time is counted.
    if gone := entry.gone_from(trials) - {SLOW}:
        note = f"no longer {', '.join(in_order(gone))}"
        note += f"; slow ({delay:.1f} s)" if is_newly_slow else ""
        return dataclasses.replace(plain, standing=Standing.BETTER, note=note)
    if plain.failed:
        return dataclasses.replace(plain, standing=Standing.KNOWN)
    if is_newly_slow and Outcome.HANG.value not in entry.symptoms:
        note = f"slow ({delay:.1f} s); the baseline has {entry}"
        return dataclasses.replace(plain, standing=Standing.SLOWER, note=note)
    return plain


class Referee:
    def __init__(self, runner: Runner, baseline: Baseline) -> None:
        self._runner = runner
        self._baseline = baseline
        # A subject with no known failure has no race that a new one could be put down to.
        self._allows_for_races = any(
            entry.is_unsafe or entry.sometimes - {SLOW} for entry in baseline.values()
        )

    def _widespread(self, results: Sequence[Result]) -> set[str]:
        counts = collections.Counter(
            suspicion.symptom
            for result in results
            if (entry := entry_for(self._baseline, result.scenario.name))
            for suspicion in suspicions(entry, judged(result, entry))
            if not suspicion.is_listed
            # But what a failure leaves behind can shift with the load in many scenarios at once.
            and not (entry.is_unsafe and outcome_of(suspicion.symptom) is Outcome.LEAK)
        )
        return {
            symptom
            for symptom, count in counts.items()
            if count >= (_WIDESPREAD_LEAK if outcome_of(symptom) is Outcome.LEAK else _WIDESPREAD)
        }

    def _is_regression(self, suspicion: Suspicion, widespread: Collection[str]) -> bool:
        needs_no_proof = (
            not self._allows_for_races
            or outcome_of(suspicion.symptom) is Outcome.WRONG_DATA
            or suspicion.symptom in widespread
        )
        return suspicion.is_proven or (needs_no_proof and not suspicion.is_listed)

    def _further_seeds(self, result: Result, widespread: Collection[str]) -> list[int]:
        if (entry := entry_for(self._baseline, result.scenario.name)) is None:
            return []
        if not (trials := judged(result, entry)):
            may_land = not any(map(is_out_of_reach, result.trials))
            return (
                [result.trials[-1].seed] if may_land and len(result.trials) < _TRIES_TO_LAND else []
            )
        found = suspicions(entry, trials)
        is_hopeless = len(result.trials) - len(trials) >= MAX_TRIALS  # its fault hardly lands
        if is_hopeless or any(self._is_regression(each, widespread) for each in found):
            return []
        for suspicion in (each for each in found if each.trials_wanted):
            if not suspicion.is_listed:
                return [suspicion.showing[0].seed] * suspicion.trials_wanted
            last = max(trial.seed for trial in result.trials)  # a rate is recorded over many seeds
            return [(last + 1 + n) % 2**64 for n in range(suspicion.trials_wanted)]
        return []

    def _ruling(self, result: Result, widespread: Collection[str]) -> Ruling:
        if entry := entry_for(self._baseline, result.scenario.name):
            found = suspicions(entry, judged(result, entry))
            for suspicion in (each for each in found if self._is_regression(each, widespread)):
                return _blaming(result, entry, suspicion, Standing.FAILED)
            for suspicion in (each for each in found if not each.is_listed):
                return _blaming(result, entry, suspicion, Standing.UNCONFIRMED)
        return within(result, self._baseline)

    def rule_on_all(self, results: Sequence[Result], jobs: int) -> list[Ruling]:
        """Further trials run in rounds, side by side, since a hang takes long to show."""
        results, widespread = list(results), self._widespread(results)
        while wanted := [
            (position, result.subject, result.scenario, seed)
            for position, result in enumerate(results)
            for seed in self._further_seeds(result, widespread)
        ]:
            work = [functools.partial(self._runner.run_trial, *each[1:]) for each in wanted]
            for (at, *_), trial in zip(wanted, self._runner.in_order(work, jobs), strict=True):
                results[at] = dataclasses.replace(results[at], trials=(*results[at].trials, trial))
        return [self._ruling(result, widespread) for result in results]

    def rule(self, result: Result) -> Ruling:
        return self.rule_on_all([result], jobs=2)[0]  # with one, each hang would wait its turn
