"""A fault that did not land proves nothing."""

from collections.abc import Iterator

from loaderproof.model.history import History
from loaderproof.model.schedule import Scenario
from loaderproof.model.verdict import Finding, Outcome


def check(scenario: Scenario, history: History) -> Iterator[Finding]:
    for event in history.of("unavailable")[:1]:
        yield Finding(Outcome.UNKNOWN, f"can't be injected here: {event.text}")
        return
    schedule = scenario.schedule
    if schedule.pinpoint and schedule.pinpoint.site and not history.of("hit"):
        yield Finding(Outcome.UNKNOWN, "the fault did not land")
        return
    if schedule.pinpoint or (schedule.best_effort and history.of("fault")):
        return
    # A subject that stops at the first fault, as it may, never meets the later ones.
    relevant = history.before("error", "stall")
    for event in relevant.of("absent")[:1]:
        yield Finding(Outcome.NOT_APPLICABLE, event.text)
        return
    for event in relevant.of("missed")[:1]:
        yield Finding(Outcome.UNKNOWN, f"the fault did not land: {event.text}", event.details)
        return
    if schedule.steps and not history.of("fault", "error", "stall"):
        yield Finding(Outcome.UNKNOWN, "the fault did not land")
