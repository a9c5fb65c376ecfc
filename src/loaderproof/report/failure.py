"""One trial, told as plain text."""

import itertools
import shlex
import textwrap

from loaderproof.model.history import Event, History
from loaderproof.model.ruling import Ruling
from loaderproof.model.verdict import Requirement, Result, Trial
from loaderproof.report.markup import capped

_MAX_TIMELINE = 40
_MAX_STDERR_LINES = 40
_MAX_LINE = 2000
_BOOKKEEPING = ("own-child", "sites", "hit", "seen", "hidden-state")
_PHRASES = {
    "ready": "the subject is imported",
    "epoch": "an epoch begins",
    "epoch-end": "the epoch ends",
    "saving": "the trainer begins to save",
    "saved": "the trainer has saved",
    "interrupted": "KeyboardInterrupt reaches the trainer",
    "released": "samples that were held may go on",
    "done": "the loop is over",
    "exiting": "the interpreter begins to exit",
}


def worth_telling(history: History) -> list[Event]:
    return [event for event in history.events if event.kind not in _BOOKKEEPING]


def describe(run: list[Event]) -> list[tuple[float, str]]:
    """Times and lines for events of one kind in a row."""
    first, kind = run[0], run[0].kind
    if kind in ("batch", "reading"):
        return [(first.time, f"{len(run)} × {kind}")]
    if kind == "worker":
        return [(first.time, "worker starts: pid " + ", ".join(str(event.pid) for event in run))]
    if kind == "exit":
        return [(first.time, f"the trainer ends with status {first.numbers[0]}")]
    label = "FAULT" if kind == "fault" else kind
    return [(event.time, _PHRASES.get(kind) or f"{label}: {event.text}") for event in run]


def timeline(history: History) -> list[str]:
    lines = [
        f"{time:7.3f} s  {text}"
        for _, run in itertools.groupby(worth_telling(history), key=lambda event: event.kind)
        for time, text in describe(list(run))
    ]
    if len(lines) > _MAX_TIMELINE:
        half = _MAX_TIMELINE // 2
        lines[half:-half] = [f"{'':11}… {len(lines) - _MAX_TIMELINE} more"]
    return lines


def replay_command(result: Result, trial: Trial, requirement: Requirement) -> str:
    subject = result.subject
    is_command = subject.kind == "command"
    words = ["loaderproof", "check", *[f"--{subject.kind}", subject.name] * (not is_command)]
    words += ["--only", result.scenario.name, "--seed", str(trial.seed)]
    if requirement != "safety":
        words += ["--require", requirement]
    return shlex.join(words) + f" -- {subject.name}" * is_command


def explain(ruling: Ruling) -> str:
    def section(title: str, lines: list[str]) -> list[str]:
        return [title, textwrap.indent("\n".join(lines), "  ")] if lines else [title]

    result = ruling.result
    trial = ruling.failed[0] if ruling.failed else result.worst
    parts = [f"{result.scenario.summary}."]
    for finding in trial.findings:
        evidence = [piece.rstrip() for piece in finding.evidence]
        parts += section(f"{finding.outcome.value}: {finding.summary}", evidence)
    parts += section("timeline:", timeline(trial.history))
    if stderr := trial.history.stderr.strip().splitlines():
        if len(stderr) > _MAX_STDERR_LINES:  # a crash is told at the end
            half = _MAX_STDERR_LINES // 2
            stderr[half:-half] = [f"… {len(stderr) - _MAX_STDERR_LINES} more lines"]
        parts += section("stderr:", stderr)
    if result.scenario.listed:
        parts.append(f"replay: {replay_command(result, trial, ruling.requirement)}")
    return "\n".join(capped(line, _MAX_LINE) for line in "\n".join(parts).split("\n"))
