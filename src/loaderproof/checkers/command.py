"""Judges an unmodified program by how it differs from its own fault-free runs."""

import collections
import dataclasses
import re
import signal
from collections.abc import Iterator, Sequence

from loaderproof.checkers import leak, noise
from loaderproof.checkers.signature import generalise
from loaderproof.model.history import History
from loaderproof.model.verdict import Finding, Outcome

_CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS)
_JITTER_MS = 1000
_LAST_WORDS = re.compile(r"(?m)^(?:\[rank\d+\]: )?(([\w.]*(?:Error|Exception)): .*)")

Streams = dict[tuple[str, ...], list[str]]


def streams(history: History) -> Streams:
    """For each loader of each process, the checksums of its batches, and "" at an epoch's end."""
    found: Streams = collections.defaultdict(list)
    for event in history.of("batch", "epoch-end"):
        found[event.details].append(event.text)
    return found


def agree(controls: Sequence[History]) -> bool:
    return all(streams(control) == streams(controls[0]) for control in controls)


def _compare(history: History, control: History) -> Iterator[Finding]:
    ours = streams(history)
    for name, expected in streams(control).items():
        for position, (got, wanted) in enumerate(zip(ours[name], expected, strict=False)):
            if got != wanted:
                kind = "changed" if got else "lost"
                what = "differs from a fault-free run" if got else "never came: the epoch ended"
                yield Finding(
                    Outcome.WRONG_DATA, f"{kind}: batch {position} of {name[0]} {what}", kind=kind
                )
                return


def _judge_success(history: History, controls: Sequence[History]) -> Iterator[Finding]:
    """For a program that exited with status 0 of its own accord."""
    got, usual = len(history.of("batch")), min(len(run.of("batch")) for run in controls)
    if got < usual:
        complaint = f"the program exited with status 0 after {got} of {usual} batches"
        yield Finding(Outcome.ABORT, f"{complaint}, before its work was done", kind="exit")
    elif errors := history.of("error"):
        text = errors[0].text
        yield Finding(Outcome.CLEAN_ERROR, f"it carried on after {text}", kind=text.split(":")[0])


def _stem(leftover: str) -> str:
    """Of its topmost file or folder, without the eight random characters of Python's tempfile."""
    top = re.sub(r"^(\$TMPDIR/[^/]*|/dev/shm/[^/]*).*", r"\1", leftover)
    return generalise(re.sub(r"[a-z0-9_]{8}(?=(\.\w+)?$)", "*", top))


def _judge_leftovers(history: History, controls: Sequence[History]) -> Iterator[Finding]:
    usual = [finding for run in controls for finding in leak.left_in(run)]
    stems = {_stem(item) for finding in usual for item in finding.evidence}
    for finding in leak.left_in(history):
        most = max((len(f.evidence) for f in usual if f.kind == finding.kind), default=0)
        if len(finding.evidence) > most and not stems.issuperset(map(_stem, finding.evidence)):
            yield finding


def _judge_ending(history: History, was_told_to_end: bool) -> Iterator[Finding]:
    status = history.status or 0
    crash = next((number for number in _CRASHES if status in (-number, 128 + number)), None)
    if crash:
        yield Finding(Outcome.ABORT, f"the program died of {crash.name}", kind=crash.name)
    elif status and not was_told_to_end:
        text, kind = (_LAST_WORDS.findall(history.stderr) or [(f"status {status}", "exit")])[0]
        if history.of("fault") and status > 0:
            yield Finding(Outcome.CLEAN_ERROR, text[:300], kind=kind)
        else:
            cause = "died" if status < 0 else "failed with no fault injected"
            yield Finding(Outcome.ABORT, f"the program {cause}: {text[:300]}", kind=kind)


def _judge_interrupt(history: History, control: History) -> Iterator[Finding]:
    # A program with a handler of its own may mean to carry on.
    raises = all(event.text != "handles SIGINT" for event in history.of("epoch"))
    ran_on = len(history.of("batch")) >= len(control.of("batch")) and history.status == 0
    if history.signals_sent("SIGINT") and raises and ran_on:
        yield Finding(Outcome.LOST_INTERRUPT, "the program ran to its end after Ctrl+C")


def without_usual_delays(history: History, controls: Sequence[History]) -> History:
    """A program whose helper always takes a while to leave is not slow for a fault."""
    usual = max((event.numbers[0] for run in controls for event in run.of("late")), default=0)
    events = [e for e in history.events if e.kind != "late" or e.numbers[0] > usual + _JITTER_MS]
    return dataclasses.replace(history, events=tuple(events))


def _alarm_in(line: str) -> str:
    """From where it begins, since a progress bar may have left anything ahead of it."""
    found = noise.ALARMS.search(line)
    return line[found.start() :][:200].strip() if found else ""


def check(history: History, controls: Sequence[History]) -> Iterator[Finding]:
    told = any(history.signals_sent(name) for name in ("SIGINT", "SIGTERM", "SIGKILL"))
    yield from _judge_ending(history, told)
    yield from _judge_interrupt(history, controls[0])
    # One that catches the error and goes on has chosen other data, and has been told so.
    is_comparable = agree(controls) and not history.of("error", "interrupted")
    wrong = list(_compare(history, controls[0])) if is_comparable else []
    yield from wrong
    if history.status == 0 and not told and not wrong:
        yield from _judge_success(history, controls)
    yield from _judge_leftovers(history, controls)
    usual = {generalise(_alarm_in(line)) for run in controls for line in run.stderr.splitlines()}
    for line in noise.lines_of(history):
        if (alarm := _alarm_in(line)) and generalise(alarm) not in usual:
            yield Finding(Outcome.NOISE, f"on stderr: {alarm}")
            return
