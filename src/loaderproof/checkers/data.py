"""Every sample arrives once, whole and in order, and a fault does not change the stream."""

import collections
import re
from collections.abc import Iterator, Sequence

from loaderproof.model.history import Event, History, Kind
from loaderproof.model.schedule import Scenario
from loaderproof.model.verdict import Finding, Outcome
from loaderproof.model.workload import Workload

DOUBT = re.compile(r"(?i)differ|inexact|not exact|(not|n.t) [\w ]{0,20}exact")


def _wrong(complaint: str) -> Finding:
    """Every complaint begins with its kind: lost, repeated, reordered, corrupt and so on."""
    return Finding(Outcome.WRONG_DATA, complaint, kind=complaint.partition(":")[0])


def _epochs(history: History) -> list[list[Event]]:
    epochs: list[list[Event]] = []
    for event in history.of("epoch", "batch", "epoch-end"):
        if event.kind == "epoch":
            epochs.append([])
        else:
            epochs[-1].append(event)
    return epochs


def _some(indices: Sequence[int]) -> str:
    more = f" and {len(indices) - 8} more" if len(indices) > 8 else ""
    return ", ".join(map(str, indices[:8])) + more


def _judge_epoch(events: list[Event], workload: Workload) -> str | None:
    indices = [index for event in events for index in event.numbers]
    ended = bool(events) and events[-1].kind == "epoch-end"
    if foreign := [index for index in indices if not 0 <= index < workload.samples]:
        return f"corrupt: samples {_some(foreign)} are not in the dataset"
    if repeated := [index for index, n in collections.Counter(indices).items() if n > 1]:
        return f"repeated: samples {_some(repeated)} came more than once"
    if ended and (lost := sorted(set(range(workload.samples)).difference(indices))):
        return f"lost: the epoch ended without samples {_some(lost)}"
    for position, index in enumerate(
        [] if workload.dataset.random and not workload.dataset.iterable else indices
    ):
        if index != position:
            kind = "reordered" if position in indices else "lost"
            return f"{kind}: sample {index} came in place of {position}"
    return None


def check(scenario: Scenario, history: History) -> Iterator[Finding]:
    for event in history.of("bad-data")[:1]:
        yield _wrong(event.text)
        return
    for number, events in enumerate(_epochs(history)):
        if complaint := _judge_epoch(events, scenario.schedule.workload):
            yield _wrong(f"{complaint} (epoch {number})")
            return


def _first_difference(history: History, control: History, kind: Kind) -> int | None:
    pairs = zip(history.of(kind), control.of(kind), strict=False)
    differing = (n for n, (a, b) in enumerate(pairs) if (a.numbers, a.text) != (b.numbers, b.text))
    return next(differing, None)


def has_warned(history: History) -> bool:
    """Loaders have no other way than words to say that a stream may not be the unbroken one."""
    said = [text for event in history.of("log") for text in (event.text, *event.details)]
    return any(map(DOUBT.search, [*said, history.stderr]))


def first_divergence(history: History, control: History) -> int | None:
    """The first batch in which two runs differ, as far as both got, and must not."""
    position = _first_difference(history, control, "batch")
    if position is None and not has_warned(history):
        return _first_difference(history, control, "hidden-state")
    return position


def compare(history: History, controls: Sequence[History]) -> Iterator[Finding]:
    if not controls or any(first_divergence(controls[0], c) is not None for c in controls[1:]):
        return  # a subject that differs from run to run anyway has promised no particular stream
    position = first_divergence(history, controls[0])
    if position is None:
        return
    ours, control = (run.of("batch")[position] for run in (history, controls[0]))
    what = "random draws or contents" if ours.numbers == control.numbers else "samples"
    silence = ", and no warning says so" * (
        (ours.numbers, ours.text) == (control.numbers, control.text)
    )
    yield _wrong(f"changed: the {what} of batch {position} differ from a fault-free run{silence}")
