"""Rules on a result against a baseline, with further trials where one would not be fair."""

import dataclasses
from collections.abc import Sequence

from loaderproof.gate.toml import ConfigError
from loaderproof.harness.runner import Runner
from loaderproof.model.baseline import (
    Baseline,
    Entry,
    in_order,
    outcome_of,
    symptom_of,
    symptoms_of,
)
from loaderproof.model.ruling import Ruling, Standing
from loaderproof.model.schedule import Subject
from loaderproof.model.verdict import Outcome, Requirement, Result, Trial

_TRIES_TO_LAND = 3
_CONFIRMING_HITS, _FORGIVEN_MISSES = 4, 1
_NOT_APPLICABLE = Outcome.NOT_APPLICABLE.value


def check_subjects(subjects: Sequence[Subject]) -> None:
    if len({subject.kind for subject in subjects}) < len(subjects):
        raise ConfigError("a baseline is for one loader and one monitor; name no more than that")


def _proves_nothing(trial: Trial, entry: Entry) -> bool:
    if trial.outcome is Outcome.NOT_APPLICABLE:
        return _NOT_APPLICABLE not in entry.symptoms
    return trial.outcome is Outcome.UNKNOWN


def _showing(result: Result, symptom: str) -> tuple[Trial, ...]:
    """With that finding first, so that it is the one that a report reproduces."""
    return tuple(
        dataclasses.replace(
            trial, findings=tuple(sorted(trial.findings, key=lambda f: symptom_of(f) != symptom))
        )
        for trial in result.trials
        if symptom in symptoms_of(trial)
    )


class Referee:
    def __init__(self, runner: Runner, baseline: Baseline) -> None:
        self._runner = runner
        self._baseline = baseline
        # A subject with no known failure has no race that a new one could be put down to.
        self._allows_for_races = any(entry.is_unsafe for entry in baseline.values())

    def _once_more(self, result: Result, seed: int) -> Result:
        trial = self._runner.run_trial(result.subject, result.scenario, seed)
        return dataclasses.replace(result, trials=(*result.trials, trial))

    def _landed(self, result: Result, entry: Entry) -> Result:
        while len(result.trials) < _TRIES_TO_LAND and all(
            _proves_nothing(trial, entry) and not trial.history.of("unavailable")
            for trial in result.trials
        ):
            result = self._once_more(result, result.trials[-1].seed)
        return result

    def _confirm(self, result: Result, symptom: str) -> tuple[Result, bool]:
        if not self._allows_for_races or outcome_of(symptom) is Outcome.WRONG_DATA:
            return result, True
        seed = _showing(result, symptom)[0].seed
        while True:
            hits = [symptom in symptoms_of(t) for t in result.trials if t.seed == seed]
            if sum(hits) >= _CONFIRMING_HITS or hits.count(False) > _FORGIVEN_MISSES:
                return result, sum(hits) >= _CONFIRMING_HITS
            result = self._once_more(result, seed)

    def _rule_on_news(self, result: Result, entry: Entry, symptoms: list[str]) -> Ruling:
        standing, culprit = Standing.UNCONFIRMED, symptoms[0]
        for symptom in symptoms:
            result, is_confirmed = self._confirm(result, symptom)
            if is_confirmed:
                standing, culprit = Standing.FAILED, symptom
                break
        failed = _showing(result, culprit)
        requirement: Requirement = "safety" if outcome_of(culprit).is_unsafe else "recovery"
        rate = f"{len(failed)} of {len(result.trials)} trials"
        note = f"{culprit} in {rate}; the baseline has {entry}"
        return Ruling(result, standing, requirement, failed, note)

    def rule(self, result: Result) -> Ruling:
        entry = self._baseline.get(result.scenario.name)
        if entry is None or entry.is_unknown:
            plain = Ruling.by_requirement(result, "safety")
            note = plain.note or result.outcome.value
            return dataclasses.replace(plain, standing=Standing.UNLISTED, note=note)
        result = self._landed(result, entry)
        judged = tuple(trial for trial in result.trials if not _proves_nothing(trial, entry))
        if not judged:
            note = f"{result.worst.findings[0].summary}; the baseline has {entry}"
            return Ruling(result, Standing.UNJUDGED, "safety", note=note)
        if new := {s for trial in judged for s in entry.new_in(trial)} - {_NOT_APPLICABLE}:
            return self._rule_on_news(result, entry, in_order(new))
        plain = Ruling.by_requirement(dataclasses.replace(result, trials=judged), "safety")
        if gone := entry.gone_from(judged):
            note = f"no longer {', '.join(in_order(gone))}"
            return dataclasses.replace(plain, standing=Standing.BETTER, note=note)
        return dataclasses.replace(plain, standing=Standing.KNOWN) if plain.failed else plain
