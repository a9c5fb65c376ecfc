"""A fault that did not land proves nothing."""

from collections.abc import Iterator

from loaderproof.checkers.case import Case
from loaderproof.model import events
from loaderproof.model.verdict import Finding, Outcome


def check(case: Case) -> Iterator[Finding]:
    schedule, history = case.scenario.schedule, case.history
    for event in history.of(events.Unavailable)[:1]:
        yield Finding(Outcome.UNKNOWN, f"can't be injected here: {event.text}")
        return
    if history.events and history.of(events.Absent) == list(history.events):  # it was never run
        yield Finding(Outcome.NOT_APPLICABLE, history.of(events.Absent)[0].text)
        return
    if schedule.pinpoint and schedule.pinpoint.site and not history.of(events.Hit):
        place = f"{schedule.pinpoint.site} was not reached, or its code has changed"
        yield Finding(Outcome.UNKNOWN, f"the fault did not land: {place}")
        return
    if schedule.pinpoint or (schedule.best_effort and history.of(events.Fault)):
        return
    # A subject that stops at the first fault, as it may, never meets the later ones.
    relevant = history.before(events.Error, events.Stall)
    for absent in relevant.of(events.Absent)[:1]:
        yield Finding(Outcome.NOT_APPLICABLE, absent.text)
        return
    for missed in relevant.of(events.Missed)[:1]:
        evidence = (missed.traceback,) if missed.traceback else ()
        yield Finding(Outcome.UNKNOWN, f"the fault did not land: {missed.text}", evidence)
        return
    if schedule.steps and not history.of(events.Fault, events.Error, events.Stall):
        yield Finding(Outcome.UNKNOWN, "the fault did not land")
