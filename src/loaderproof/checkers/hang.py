"""The trainer stopped making progress for good, or something came right only after a delay."""

from collections.abc import Iterator

from loaderproof.model.history import History
from loaderproof.model.schedule import Scenario
from loaderproof.model.verdict import Finding, Outcome


def check(scenario: Scenario, history: History) -> Iterator[Finding]:
    for stall in history.of("stall"):
        yield Finding(Outcome.HANG, stall.text, stall.details)
        return
    if delays := history.of("late"):
        longest = max(delays, key=lambda delay: delay.numbers)
        yield Finding(Outcome.SLOW, longest.text, seconds=longest.numbers[0] / 1000)
