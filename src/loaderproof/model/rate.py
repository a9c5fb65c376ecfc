"""How often a symptom showed, and how many trials prove that it now shows more often."""

import dataclasses
import math

MAX_TRIALS = 30  # that are spent on one such proof
_LOAD_FACTOR = 10  # a busier or a quieter machine may multiply the odds of a race by this
_CHANCE = 0.001  # of taking a race for a regression, even on such a machine


@dataclasses.dataclass(frozen=True)
class Rate:
    hits: int
    trials: int

    def __str__(self) -> str:
        return f"{self.hits} of {self.trials}"

    @property
    def share(self) -> float:
        return self.hits / self.trials

    @property
    def ceiling(self) -> float:
        """The highest share of trials that a race with this record is taken to reach.

        One more hit and one more miss are counted, so that a short record proves little.
        """
        odds = _LOAD_FACTOR * (self.hits + 1) / (self.trials - self.hits + 1)
        return odds / (odds + 1)

    def is_exceeded_by(self, now: "Rate") -> bool:
        """Whether chance and load together are too unlikely to have given so many hits."""
        p, n = self.ceiling, min(now.trials, 1000)  # beyond which floats overflow
        least = math.floor(now.hits * n / now.trials)
        tail = sum(math.comb(n, k) * p**k * (1 - p) ** (n - k) for k in range(least, n + 1))
        return tail <= _CHANCE

    def may_yet_be_exceeded_by(self, now: "Rate") -> bool:
        """Whether more trials are worth running."""
        left = MAX_TRIALS - now.trials
        at_best = Rate(now.hits + left, MAX_TRIALS)
        is_frequent = now.share > min(self.ceiling, 0.5)  # one early miss does not end it
        return left > 0 and is_frequent and self.is_exceeded_by(at_best)
