"""The trainer stopped making progress, or missed a deadline."""

from collections.abc import Iterator

from loaderproof.model.history import History
from loaderproof.model.schedule import Scenario
from loaderproof.model.verdict import Finding, Outcome


def check(scenario: Scenario, history: History) -> Iterator[Finding]:
    for stall in history.of("stall"):
        yield Finding(Outcome.HANG, stall.text, stall.details)
