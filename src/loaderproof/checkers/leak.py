"""Something was left behind."""

from collections.abc import Iterator

from loaderproof.model.history import History
from loaderproof.model.schedule import Scenario
from loaderproof.model.verdict import Finding, Outcome


def check(scenario: Scenario, history: History) -> Iterator[Finding]:
    return left_in(history)


def left_in(history: History) -> Iterator[Finding]:
    in_run = history.before("exit").of("leak")
    for leak in history.of("leak"):
        when = "after the loop" if leak in in_run else "after the trainer ended"
        summary = f"{leak.text}: {leak.numbers[0]} left {when}"
        yield Finding(Outcome.LEAK, summary, leak.details, leak.text)
