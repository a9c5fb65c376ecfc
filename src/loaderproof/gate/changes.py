"""What an update of a baseline changes, and what the gate will excuse because of it."""

import dataclasses
from collections.abc import Sequence

from loaderproof.gate import referee
from loaderproof.gate.suspicion import suspicions
from loaderproof.model.baseline import SLOW, Baseline, Entry, in_order, is_cut_short, outcome_of
from loaderproof.model.rate import Rate
from loaderproof.model.ruling import Ruling, Standing
from loaderproof.model.verdict import Result


def _what_got_worse(result: Result, old: Entry | None) -> list[str]:
    if old is None or old.is_unknown:
        return []
    trials = referee.judged(result, old)
    return [
        f"{each.symptom} in {Rate(len(each.showing), len(trials))} trials"
        for each in suspicions(old, trials)
        # An update has too few trials for a proof, and a word costs less than a red gate.
        if not each.is_listed or (each.now.share > each.recorded.ceiling and each.now.hits > 1)
    ]


@dataclasses.dataclass(frozen=True)
class Change:
    result: Result
    old: Entry | None
    new: Entry

    @property
    def direction(self) -> str:
        if self.old is None or self.old.is_unknown:
            return "new"
        if _what_got_worse(self.result, self.old):
            return "worse"
        gone = self.old.symptoms - self.new.symptoms - {SLOW}
        is_judged = referee.judged(self.result, self.old)
        return "better" if gone and is_judged else "changed"

    @property
    def excuses(self) -> list[str]:
        """The failures that it adds to those that pass, or lets pass more often."""
        old, new = self.old or Entry(), self.new
        lines = []
        for symptom in in_order(s for s in new.symptoms if outcome_of(s).is_unsafe):
            rate = new.rates.get(symptom)
            is_raised = symptom in old.sometimes and rate != old.rates.get(symptom)
            if symptom not in old.symptoms or is_raised:
                beside = ", and any leak or damage beside it" if is_cut_short([symptom]) else ""
                lines.append(f"{symptom}, seen in {rate} trials{beside}")
        return lines


def rulings(
    results: Sequence[Result], changes: Sequence[Change], baseline: Baseline
) -> list[Ruling]:
    """Against the baseline that has just been written from these results."""
    earlier = {change.result.scenario.name: change.old for change in changes}
    found = []
    for result in results:
        ruling, old = referee.within(result, baseline), earlier.get(result.scenario.name)
        if worse := _what_got_worse(result, old):
            note = f"{', '.join(worse)}; the baseline had {old}, and now allows this"
            ruling = dataclasses.replace(ruling, standing=Standing.WORSE, note=note)
        found.append(ruling)
    return found
