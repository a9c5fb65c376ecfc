"""Every sample arrives once, whole and in order, and a fault does not change the stream."""

import collections
import dataclasses
import re
from collections.abc import Iterator, Sequence

from loaderproof.checkers.case import Case, Terms
from loaderproof.model import events
from loaderproof.model.history import History
from loaderproof.model.verdict import Finding, Outcome

DOUBT = re.compile(r"(?i)differ|inexact|not exact|(not|n.t) [\w ]{0,20}exact")


def _wrong(kind: str, complaint: str) -> Finding:
    return Finding(Outcome.WRONG_DATA, f"{kind}: {complaint}", kind=kind)


def _some(indices: Sequence[int]) -> str:
    more = f" and {len(indices) - 8} more" if len(indices) > 8 else ""
    return ", ".join(map(str, indices[:8])) + more


def _judge_epoch(indices: list[int], has_ended: bool, case: Case) -> tuple[str, str] | None:
    workload = case.scenario.schedule.workload
    if foreign := [index for index in indices if not 0 <= index < workload.samples]:
        return "corrupt", f"samples {_some(foreign)} are not in the dataset"
    if repeated := [index for index, n in collections.Counter(indices).items() if n > 1]:
        return "repeated", f"samples {_some(repeated)} came more than once"
    if has_ended and (lost := sorted(set(range(workload.samples)).difference(indices))):
        return "lost", f"the epoch ended without samples {_some(lost)}"
    is_shuffled = workload.dataset.random and not workload.dataset.iterable
    for position, index in enumerate(indices if case.terms.keeps_order and not is_shuffled else []):
        if index != position:
            kind = "reordered" if position in indices else "lost"
            return kind, f"sample {index} came in place of {position}"
    return None


def _judge_samples(case: Case) -> Iterator[Finding]:
    for bad in case.history.of(events.BadData)[:1]:
        yield _wrong(bad.kind, bad.text)
        return
    epochs: list[list[int]] = []
    ended = set()
    for event in case.history.events:
        if isinstance(event, events.EpochBegan):
            epochs.append([])
        elif isinstance(event, events.Batch):
            epochs[-1] += event.indices
        elif isinstance(event, events.EpochEnded):
            ended.add(len(epochs) - 1)
    for number, indices in enumerate(epochs):
        if found := _judge_epoch(indices, number in ended, case):
            yield _wrong(found[0], f"{found[1]} (epoch {number})")
            return


def _first_difference(ours: Sequence[object], theirs: Sequence[object]) -> int | None:
    return next((n for n, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), None)


def _batches(history: History) -> list[tuple[tuple[int, ...], str]]:
    return [(batch.indices, batch.digest) for batch in history.of(events.Batch)]


def has_warned(history: History) -> bool:
    """Loaders have no other way than words to say that a stream may not be the unbroken one."""
    return any(map(DOUBT.search, [*(log.text for log in history.of(events.Log)), history.stderr]))


def as_promised(history: History, terms: Terms) -> History:
    """Without what the subject is free to change."""
    if terms.keeps_draws:
        return history
    kept = (
        dataclasses.replace(event, digest="")
        if isinstance(event, events.Batch | events.HiddenState)
        else event
        for event in history.events
    )
    return dataclasses.replace(history, events=tuple(kept))


def first_divergence(history: History, control: History) -> int | None:
    """The first batch in which two runs differ, as far as both got, and must not."""
    position = _first_difference(_batches(history), _batches(control))
    if position is None and not has_warned(history):
        hidden = ([e.digest for e in run.of(events.HiddenState)] for run in (history, control))
        return _first_difference(*hidden)
    return position


def _compare_batches(history: History, controls: Sequence[History]) -> Iterator[Finding]:
    if any(first_divergence(controls[0], other) is not None for other in controls[1:]):
        return  # a subject that differs from run to run anyway has promised no particular stream
    if (position := first_divergence(history, controls[0])) is not None:
        ours, control = (_batches(run)[position] for run in (history, controls[0]))
        what = "random draws or contents" if ours[0] == control[0] else "samples"
        silence = ", and no warning says so" if ours == control else ""
        yield _wrong(
            "changed", f"the {what} of batch {position} differ from a fault-free run{silence}"
        )


def streams(history: History) -> dict[str, list[str]]:
    """For each iterator of a program, the digests of its batches, and "" at an epoch's end."""
    found = collections.defaultdict(list)
    for event in history.events:
        if isinstance(event, events.Batch | events.EpochEnded):
            found[event.stream].append(event.digest if isinstance(event, events.Batch) else "")
    return found


def have_same_streams(runs: Sequence[History]) -> bool:
    return all(streams(run) == streams(runs[0]) for run in runs)


def _compare_streams(history: History, controls: Sequence[History]) -> Iterator[Finding]:
    # A program that catches an error and goes on has chosen other data, and has been told so.
    if history.of(events.Error, events.Interrupted) or not have_same_streams(controls):
        return
    ours = streams(history)
    for name, expected in streams(controls[0]).items():
        if (at := _first_difference(ours[name], expected)) is not None:
            if ours[name][at]:
                yield _wrong("changed", f"batch {at} of {name} differs from a fault-free run")
            else:
                yield _wrong("lost", f"batch {at} of {name} never came: the epoch ended")
            return


def check(case: Case) -> Iterator[Finding]:
    if not case.terms.has_own_loop:  # so the dataset is ours, and each sample is known
        yield from _judge_samples(case)
    if case.controls and not (case.terms.has_own_loop and case.history.faulty_file):  # see storage
        compare = _compare_streams if case.terms.has_own_loop else _compare_batches
        history, *controls = (as_promised(h, case.terms) for h in (case.history, *case.controls))
        yield from compare(history, controls)
