"""A program that exits with 0 after a storage fault must have had the data of a sound run.

That holds even if it has caught the error or logged it: nobody reads the log of a job that passed.
"""

from collections.abc import Iterator

from loaderproof.checkers import data
from loaderproof.checkers.case import Case
from loaderproof.checkers.patterns import generalise
from loaderproof.model import events
from loaderproof.model.history import History
from loaderproof.model.verdict import Finding, Outcome

_MAX_QUOTED = 200


def _digests(history: History) -> list[str]:
    return [batch.digest for batch in history.of(events.Batch)]


def _first_change(history: History, control: History) -> tuple[str, str] | None:
    """Its kind, and what it is."""
    if _digests(history) == _digests(control):  # though it may have needed another iterator
        return None
    ours = data.streams(history)
    for name, expected in data.streams(control).items():
        for position, digest in enumerate(expected):
            got = ours[name][position] if position < len(ours[name]) else ""
            if got != digest:
                kind, what = ("changed", "differs") if got else ("lost", "never came")
                return kind, f"batch {position} of {name} {what}"
    return None


def _what_it_said(case: Case) -> str:
    usual = {generalise(line) for run in case.usual for line in run.stderr.splitlines()}
    lines = (line for line in case.history.stderr.splitlines() if generalise(line) not in usual)
    if first := next(filter(str.strip, lines), ""):
        return f"its stderr has a new line: {first.strip()[:_MAX_QUOTED]}"
    return "it said nothing of that on stderr"


def _judge_stream(case: Case, file: str) -> Iterator[Finding]:
    got, usual = len(_digests(case.history)), {len(_digests(run)) for run in case.controls}
    if data.have_same_streams(case.controls):
        change = _first_change(case.history, case.controls[0])
    elif len(usual) == 1 and got < min(usual):
        change = "lost", f"it got {got} of {min(usual)} batches"
    else:
        reason = "two sound runs differ too, so its data can't be judged; seed it"
        yield Finding(Outcome.UNKNOWN, f"it exited with 0 after the fault in {file}, but {reason}")
        return
    if change:
        kind, what = change
        summary = f"{kind}: {what} after the fault in {file}, and the program exited with 0"
        yield Finding(Outcome.WRONG_DATA, summary, (_what_it_said(case),), kind)


def _judge_files(case: Case) -> Iterator[Finding]:
    for left in case.history.of(events.FileLeft):
        usual = [
            f.size for run in case.usual for f in run.of(events.FileLeft) if f.file == left.file
        ]
        if len(usual) == len(case.usual) and left.size < min(usual):
            summary = f"{left.file} has {left.size} of {min(usual)} bytes"
            summary = f"torn file: {summary}, and the program exited with 0"
            yield Finding(Outcome.DAMAGE, summary, (_what_it_said(case),), "torn file")


def check(case: Case) -> Iterator[Finding]:
    file = case.history.faulty_file
    if (
        file
        and case.usual
        and case.history.status == 0
        and not case.history.has(events.Unavailable)
    ):
        yield from _judge_stream(case, file)
        yield from _judge_files(case)
