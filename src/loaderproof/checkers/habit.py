"""The effects of a dataset's habits: files whole, ``finally`` run, children gone, lock free.

Work that a fault cut short is not the loader's doing. Where a history can't tell the two apart, the
loader gets the benefit of the doubt.
"""

import collections
from collections.abc import Iterator

from loaderproof.checkers.case import Case
from loaderproof.model import events
from loaderproof.model.history import History
from loaderproof.model.schedule import Scenario, Schedule
from loaderproof.model.verdict import Finding, Outcome

_GRACE_SECONDS = 4  # torch gives a busy worker 5 s, and a slower sample may be cut short


def _may_end_any_worker(schedule: Schedule) -> bool:
    if schedule.pinpoint and schedule.pinpoint.site:
        return schedule.pinpoint.kind != "eintr"
    is_long = sum(action.duration() for action in schedule.actions) > _GRACE_SECONDS
    return is_long or any(action.may_end_any_worker for action in schedule.actions)


def _is_excused(damage: events.Damage, scenario: Scenario, history: History) -> bool:
    faults, owner = history.of(events.Fault), damage.owner
    released = collections.Counter(pid for e in history.of(events.Released) for pid in e.workers)
    to_trainer = [fault for fault in faults if fault.target in ("trainer", "group")]
    hit = collections.Counter(pid for e in faults if e not in to_trainer for pid in e.victims)
    victims = hit - released
    if owner in victims or _may_end_any_worker(scenario.schedule):
        return True
    if victims and "shared-lock" in scenario.schedule.workload.dataset.habits:
        return True  # the others may have waited for a lock that a victim took with it
    if [(fault.signal, fault.target) for fault in to_trainer] == [("SIGINT", "group")]:
        # One Ctrl+C may be raised in the worker. That tears a file, and could land inside a
        # ``finally`` unless the worker was being held elsewhere.
        return damage.kind == "torn file" or owner not in released
    return bool(to_trainer)


def _damage(scenario: Scenario, history: History) -> Iterator[Finding]:
    by_kind: dict[str, list[str]] = {}
    for damage in history.of(events.Damage):
        if not _is_excused(damage, scenario, history):
            by_kind.setdefault(damage.kind, []).append(damage.text)
    for kind, items in by_kind.items():
        yield Finding(Outcome.DAMAGE, f"{kind}: {items[0]}", tuple(items[1:]), kind)


def message_raised(history: History) -> str:
    """That of the dataset's own error, if raising it was the only fault."""
    messages = {fault.message for fault in history.of(events.Fault)}
    return messages.pop() if len(messages) == 1 else ""


def check(case: Case) -> Iterator[Finding]:
    scenario, history = case.scenario, case.history
    yield from _damage(scenario, history)
    for event in history.of(events.BadLayout)[:1]:
        yield Finding(Outcome.UNLIKE_TORCH, f"layout: {event.text}", kind="layout")
    for error in history.of(events.Error)[:1]:
        if (message := message_raised(history)) not in error.text + error.traceback:
            summary = f"error: {message!r} reached the trainer as {error.text!r}"
            yield Finding(Outcome.UNLIKE_TORCH, summary, (error.traceback,), "error")
