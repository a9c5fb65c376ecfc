"""One trial, told as plain text."""

import itertools
import shlex
import textwrap

from loaderproof.model import events
from loaderproof.model.history import History
from loaderproof.model.ruling import Ruling
from loaderproof.model.sources import label_of
from loaderproof.model.verdict import Requirement, Result, Trial
from loaderproof.report.markup import capped, without_middle

_MAX_TIMELINE = 40
_MAX_STDERR_LINES = 40
_MAX_LINE = 2000
_MAX_TEXT = 300
_BOOKKEEPING = (
    events.OwnChild,
    events.Sites,
    events.Hit,
    events.Access,
    events.FileLeft,
    events.Seen,
    events.HiddenState,
    events.Expected,
)
_PHRASES: dict[type[events.Event], str] = {  # filled in from the event's fields
    events.Ready: "the subject is imported",
    events.WorkerStarted: "worker starts: pid {pid}",
    events.EpochBegan: "an epoch begins",
    events.EpochEnded: "the epoch ends",
    events.Batch: "batch",
    events.Reading: "reading",
    events.Update: "optimizer step",
    events.Checkpoint: "a checkpoint has been written",
    events.Restarted: "the program is started again",
    events.BadData: "bad data: {kind}: {text}",
    events.BadLayout: "bad layout: {text}",
    events.Saving: "the trainer begins to save",
    events.Saved: "the trainer has saved",
    events.Interrupted: "KeyboardInterrupt reaches the trainer",
    events.Done: "the loop is over",
    events.Exiting: "the interpreter begins to exit",
    events.Fault: "FAULT: {text}",
    events.Released: "samples that were held may go on",
    events.Leak: "leak: {kind}",
    events.Damage: "damage: {kind}",
    events.Cut: "{size:,} bytes of stderr were scanned and are not shown",
    events.Exit: "the trainer ends with status {status}",
}


def worth_telling(history: History) -> list[events.Event]:
    return [event for event in history.events if not isinstance(event, _BOOKKEEPING)]


def describe(event: events.Event) -> str:
    phrase = _PHRASES.get(type(event), type(event).__name__.lower() + ": {text}")
    return capped(phrase.format_map(vars(event)), _MAX_TEXT)


def _in_brief(run: list[events.Event]) -> list[tuple[float, str]]:
    """Times and lines for events of one type in a row."""
    first = run[0]
    if isinstance(first, events.Batch | events.Reading | events.Update):
        return [(first.time, f"{len(run)} × {describe(first)}")]
    if isinstance(first, events.WorkerStarted):
        return [(first.time, ", ".join([describe(first), *(str(e.pid) for e in run[1:])]))]
    return [(event.time, describe(event)) for event in run]


def timeline(history: History) -> list[str]:
    lines = [
        f"{time:7.3f} s  {text}"
        for _, run in itertools.groupby(worth_telling(history), key=type)
        for time, text in _in_brief(list(run))
    ]
    return without_middle(lines, _MAX_TIMELINE)


def replay_command(result: Result, trial: Trial, requirement: Requirement) -> str:
    subject, batches = result.subject, result.scenario.schedule.workload.dataset.batches
    words = ["--only", result.scenario.name.partition("@")[0], "--seed", str(trial.seed)]
    if requirement != "safety":
        words += ["--require", requirement]
    if subject.kind == "training":
        words[2:] = ["--again", subject.again] if subject.again else []
        return f"loaderproof resume {shlex.join(words)} -- {subject.name}"
    if subject.kind == "command":
        schedule = result.scenario.schedule
        words += [f"--data={label_of(source)}" for source in schedule.workload.dataset.data]
        words += ["--patience", f"{schedule.patience:g}"] if schedule.patience else []
        return f"loaderproof check {shlex.join(words)} --batches {batches} -- {subject.name}"
    return f"loaderproof check {shlex.join([f'--{subject.kind}', subject.name, *words])}"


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
        parts += section("stderr:", without_middle(stderr, _MAX_STDERR_LINES))
    if result.scenario.listed:
        parts.append(f"replay: {replay_command(result, trial, ruling.requirement)}")
    return "\n".join(capped(line, _MAX_LINE) for line in "\n".join(parts).split("\n"))
