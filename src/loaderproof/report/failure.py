"""One trial, told as plain text."""

import itertools
import re
import shlex
import textwrap

from loaderproof.model import events
from loaderproof.model.history import History
from loaderproof.model.ruling import Ruling
from loaderproof.model.schedule import Scenario
from loaderproof.model.sources import label_of
from loaderproof.model.verdict import Outcome, Requirement, Result, Trial
from loaderproof.report import harm, quoting, stacks
from loaderproof.report.markup import capped, without_middle

_MAX_TIMELINE = 40
_MAX_STDERR_LINES = 30
_MAX_LINE = 2000
_MAX_TEXT = 300
_BOOKKEEPING = (
    events.OwnChild,
    events.ThreadLeft,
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
    events.WorkerStarted: "{worker} starts",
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


def worker_names(history: History) -> dict[int, str]:
    """By pid. A worker is known by its id, as it is to its loader."""
    return {
        start.pid: f"worker{'' if start.number is None else f' {start.number}'} (pid {start.pid})"
        for start in history.of(events.WorkerStarted)
    }


def describe(event: events.Event, workers: dict[int, str]) -> str:
    phrase = _PHRASES.get(type(event), type(event).__name__.lower() + ": {text}")
    text = phrase.format_map(vars(event) | {"worker": workers.get(event.pid)})
    if isinstance(event, events.Fault):  # which knows only pids
        text = re.sub(r"\bworker \(pid (\d+)\)", lambda pid: workers.get(int(pid[1]), pid[0]), text)
    return capped(text, _MAX_TEXT)


def _in_brief(run: list[events.Event], workers: dict[int, str]) -> list[tuple[float, str]]:
    """Times and lines for events of one type in a row."""
    first = run[0]
    if isinstance(first, events.Batch | events.Reading | events.Update):
        return [(first.time, f"{len(run)} × {describe(first, workers)}")]
    if isinstance(first, events.WorkerStarted):
        return [
            (first.time, capped(f"started: {', '.join(workers[e.pid] for e in run)}", _MAX_TEXT))
        ]
    return [(event.time, describe(event, workers)) for event in run]


def timeline(history: History) -> list[str]:
    workers = worker_names(history)
    lines = [
        f"{time:7.3f} s  {text}"
        for _, run in itertools.groupby(worth_telling(history), key=type)
        for time, text in _in_brief(list(run), workers)
    ]
    return without_middle(lines, _MAX_TIMELINE)


def replay_command(result: Result, trial: Trial, requirement: Requirement) -> str:
    """One line, which works as it is pasted."""
    subject, schedule = result.subject, result.scenario.schedule
    only, dataset = ["--only", result.scenario.name.partition("@")[0]], schedule.workload.dataset
    words = ["check", *only, "--seed", str(trial.seed)]
    if requirement != "safety":
        words += ["--require", requirement]
    if subject.kind == "training":
        words = ["resume", *only, *(["--again", subject.again] if subject.again else [])]
    elif subject.kind == "command":
        words += [f"--data={label_of(source)}" for source in dataset.data]
        words += ["--patience", f"{schedule.patience:.0f}"] if schedule.patience else []
        words += [] if dataset.longest_epoch else ["--batches", str(dataset.batches)]
    else:
        words[1:1] = [f"--{subject.kind}", subject.name]
    command = ["--", *shlex.split(subject.name)] if subject.is_program else []
    return quoting.join(["loaderproof", *words, *command])


def remarks(scenario: Scenario, trial: Trial) -> list[str]:
    """What the findings don't say by themselves."""
    history, faults = trial.history, trial.history.of(events.Fault)
    was_raised = any(action.fails_a_sample for action in scenario.schedule.actions)
    was_raised = bool(faults) and (was_raised or any(fault.message for fault in faults))
    is_lost = trial.outcome in (Outcome.HANG, Outcome.WRONG_DATA) and not history.has(events.Error)
    return ["A sample failed, and the error did not reach the trainer."] * (was_raised and is_lost)


def explain(ruling: Ruling) -> str:
    """With all its evidence."""

    def section(title: str, lines: list[str]) -> list[str]:
        return [title, textwrap.indent("\n".join(lines), "  ")] if lines else [title]

    result, trial = ruling.result, ruling.shown
    parts = [f"{result.scenario.summary}.", *remarks(result.scenario, trial)]
    for finding in harm.in_order(trial):
        parts += section(harm.headline(finding), stacks.tidied(finding.evidence))
    parts += section("timeline:", timeline(trial.history))
    if stderr := trial.history.stderr.strip():
        parts += section("stderr:", [stacks.ending(stderr, _MAX_STDERR_LINES)])
    lines = [capped(line, _MAX_LINE) for line in "\n".join(parts).split("\n")]
    if result.scenario.listed:
        lines.append(f"replay: {replay_command(result, trial, ruling.requirement)}")
    return "\n".join(lines)
