"""What the checkers made of a history, and what that means for a run."""

import dataclasses
import enum
import re
from typing import Literal

from loaderproof.model.history import History
from loaderproof.model.schedule import Scenario, Subject

Requirement = Literal["safety", "recovery"]


class Outcome(enum.Enum):
    """From the worst to the best."""

    WRONG_DATA = "wrong data"
    ABORT = "abort"
    LOST_INTERRUPT = "lost interrupt"
    HANG = "hang"
    DAMAGE = "damage"  # to what the dataset was in the middle of: a file, a lock, a clean-up
    LEAK = "leak"
    UNLIKE_TORCH = "unlike torch"  # in a way that a program can see, though the values are right
    NOISE = "noise"
    UNKNOWN = "unknown"
    NOT_APPLICABLE = "not applicable"
    CLEAN_ERROR = "clean error"
    SLOW = "slow"  # it came right by itself, but late
    RECOVERED = "recovered"

    @property
    def rank(self) -> int:
        return list(Outcome).index(self)

    @property
    def is_unsafe(self) -> bool:
        return self.rank < Outcome.UNKNOWN.rank


@dataclasses.dataclass(frozen=True)
class Finding:
    outcome: Outcome
    summary: str
    evidence: tuple[str, ...] = ()
    # Which variety of the outcome: what leaked, how the data is wrong, what ended the trainer.
    kind: str = ""
    seconds: float = 0  # how long a slow subject took
    detail: str = ""  # what tells bugs of one kind apart, without what varies from run to run
    checker: str = ""  # MODULE:ATTR, if it is the user's own that found it

    @property
    def signature(self) -> str:
        """Two failures with the same one are taken for the same bug."""
        is_raised = self.outcome is Outcome.ABORT and not re.fullmatch(
            r"|exit|SIG\w+|signal \d+", self.kind
        )
        kind = f"exception {self.kind}" if is_raised else self.kind  # so it begins with its name
        return f"{self.outcome.value}: {f'{kind} {self.detail}'.strip()}".removesuffix(": ")


@dataclasses.dataclass(frozen=True)
class Trial:
    seed: int
    history: History
    findings: tuple[Finding, ...]  # the worst first; none if the subject recovered

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**64:
            raise ValueError(f"the seed can't be {self.seed}")

    @property
    def outcome(self) -> Outcome:
        return self.findings[0].outcome if self.findings else Outcome.RECOVERED

    def led_by(self, first: Finding) -> "Trial":
        """With that finding ahead of the others, so that it is the one that a report reproduces."""
        return Trial(
            self.seed, self.history, (first, *(f for f in self.findings if f is not first))
        )

    @property
    def delay(self) -> float:
        """The seconds for which it is slow. 0 if it is not."""
        return max((finding.seconds for finding in self.findings), default=0)


@dataclasses.dataclass(frozen=True)
class Result:
    """All trials of one subject in one scenario."""

    subject: Subject
    scenario: Scenario
    trials: tuple[Trial, ...]

    @property
    def worst(self) -> Trial:
        return min(self.trials, key=lambda trial: (trial.outcome.rank, -trial.delay))

    @property
    def outcome(self) -> Outcome:
        return self.worst.outcome

    @property
    def hits(self) -> int:
        """How many trials had the worst outcome."""
        return sum(trial.outcome is self.outcome for trial in self.trials)

    def failures(self, requirement: Requirement) -> list[Trial]:
        """The trials that fall short of ``requirement``, the worst first."""
        must_recover = requirement == "recovery" and self.scenario.recoverable
        failed = [
            trial
            for trial in self.trials
            if trial.outcome.is_unsafe or (must_recover and trial.outcome is Outcome.CLEAN_ERROR)
        ]
        return sorted(failed, key=lambda trial: trial.outcome.rank)


@dataclasses.dataclass(frozen=True)
class Failure:
    """All that is needed to run a failed trial again, or to report it."""

    subject: Subject
    scenario: Scenario
    requirement: Requirement
    hits: int
    trials: int
    trial: Trial

    def __post_init__(self) -> None:
        if self.subject.kind != self.scenario.kind:
            raise ValueError(f"a {self.subject.kind} can't run a {self.scenario.kind} scenario")
        outcome = self.trial.outcome
        if not (outcome.is_unsafe or outcome in (Outcome.CLEAN_ERROR, Outcome.SLOW)):
            raise ValueError("its trial did not fail")
