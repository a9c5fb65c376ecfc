"""The effects of a dataset's habits: files whole, ``finally`` run, children gone, lock free.

Work that a fault cut short is not the loader's doing. Where a history can't tell the two apart, the
loader gets the benefit of the doubt.
"""

import collections
from collections.abc import Iterator

from loaderproof.model.history import Event, History
from loaderproof.model.schedule import Scenario, Schedule
from loaderproof.model.verdict import Finding, Outcome

_GRACE_SECONDS = 4  # torch gives a busy worker 5 s, and a slower sample may be cut short
# These may end any worker, and do not say which.
_UNAIMED_VERBS = ("storm", "limit", "shrink-shm", "remove-tmpdir")


def _may_end_any_worker(schedule: Schedule) -> bool:
    if schedule.pinpoint and schedule.pinpoint.site:
        return schedule.pinpoint.kind != "eintr"
    actions = [action for step in schedule.steps for action in step.actions]
    return sum(a.amount for a in actions if a.verb == "pause") > _GRACE_SECONDS or any(
        a.verb in _UNAIMED_VERBS or (a.verb, a.target) == ("perform", "trainer") for a in actions
    )


def _is_excused(damage: Event, scenario: Scenario, history: History) -> bool:
    faults, owner = history.of("fault"), damage.numbers[0]
    released = collections.Counter(pid for e in history.of("released") for pid in e.numbers)
    to_trainer = [e for e in faults if e.details[1:] in (("trainer",), ("group",))]
    hit = collections.Counter(pid for e in faults if e not in to_trainer for pid in e.numbers)
    victims = hit - released
    if owner in victims or _may_end_any_worker(scenario.schedule):
        return True
    if victims and "shared-lock" in scenario.schedule.workload.dataset.habits:
        return True  # the others may have waited for a lock that a victim took with it
    if [event.details for event in to_trainer] == [("SIGINT", "group")]:
        # One Ctrl+C may be raised in the worker. That tears a file, and could land inside a
        # ``finally`` unless the worker was being held elsewhere.
        return damage.text == "torn file" or owner not in released
    return bool(to_trainer)


def _damage(scenario: Scenario, history: History) -> Iterator[Finding]:
    by_kind: dict[str, list[str]] = {}
    for damage in history.of("damage"):
        if not _is_excused(damage, scenario, history):
            by_kind.setdefault(damage.text, []).extend(damage.details)
    for kind, items in by_kind.items():
        yield Finding(Outcome.DAMAGE, f"{kind}: {items[0]}", tuple(items[1:]), kind)


def message_raised(history: History) -> str:
    """That of the dataset's own error, if raising it was the only fault."""
    faults = {event.details for event in history.of("fault")}
    details = faults.pop() if len(faults) == 1 else ()
    return details[1] if details[:1] == ("raises",) else ""


def check(scenario: Scenario, history: History) -> Iterator[Finding]:
    yield from _damage(scenario, history)
    for event in history.of("bad-layout")[:1]:
        yield Finding(Outcome.UNLIKE_TORCH, f"layout: {event.text}", kind="layout")
    for error in history.of("error")[:1]:
        if (message := message_raised(history)) not in "".join([error.text, *error.details]):
            summary = f"error: {message!r} reached the trainer as {error.text!r}"
            yield Finding(Outcome.UNLIKE_TORCH, summary, error.details, "error")
