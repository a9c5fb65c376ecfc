"""A symptom that may be a regression or a race, and the trials that would tell which."""

import dataclasses

from loaderproof.model.baseline import Entry, in_order, shows
from loaderproof.model.rate import MAX_TRIALS, Rate
from loaderproof.model.verdict import Outcome, Trial

_GROWTH = 2  # each round runs this many trials for each so far, since a race soon misses one


@dataclasses.dataclass(frozen=True)
class Suspicion:
    symptom: str
    recorded: Rate
    now: Rate
    showing: tuple[Trial, ...]

    @property
    def is_listed(self) -> bool:
        return self.recorded.hits > 0

    @property
    def is_proven(self) -> bool:
        return self.recorded.is_exceeded_by(self.now)

    @property
    def trials_wanted(self) -> int:
        """In the next round. None once it is proven, or looks like a race."""
        if self.is_proven or not self.recorded.may_yet_be_exceeded_by(self.now):
            return 0
        hits, trials = self.now.hits, self.now.trials
        most = min(_GROWTH * trials, MAX_TRIALS - trials)
        enough = (
            n for n in range(1, most) if self.recorded.is_exceeded_by(Rate(hits + n, trials + n))
        )
        return next(enough, most)


def suspicions(entry: Entry, trials: tuple[Trial, ...]) -> list[Suspicion]:
    """What the entry does not list, the worst first, and then its races that showed."""
    found = []
    new = {symptom for trial in trials for symptom in entry.new_in(trial)}
    for symptom in in_order(new - {Outcome.NOT_APPLICABLE.value}):
        showing = tuple(trial for trial in trials if symptom in entry.new_in(trial))
        # The seed chooses the victim of a fault, and a regression may need that victim.
        alike = [trial for trial in trials if trial.seed == showing[0].seed]
        now = Rate(sum(trial.seed == showing[0].seed for trial in showing), len(alike))
        found.append(Suspicion(symptom, entry.rate_of(symptom), now, showing))
    for race in in_order({race for trial in trials for race in entry.races_in(trial)}):
        showing = tuple(trial for trial in trials if shows(trial, race))
        found.append(Suspicion(race, entry.rate_of(race), Rate(len(showing), len(trials)), showing))
    return found
