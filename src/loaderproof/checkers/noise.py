"""Output on stderr that a user would take for a crash.

What a subject says through logging or warnings never counts. After a fault it may also explain
itself in a few plain lines, and print the traceback of an error that it goes on to raise.
"""

import re
from collections.abc import Iterator

from loaderproof.checkers.case import Case
from loaderproof.checkers.patterns import generalise
from loaderproof.model import events
from loaderproof.model.history import History
from loaderproof.model.verdict import Finding, Outcome

_MAX_PLAIN_LINES = 20
_BLANK = " \t\0"  # torch ends the messages of its signal handlers with a NUL
ALARMS = re.compile(
    r"Exception ignored|Exception in thread|Fatal Python error|terminate called|resource_tracker:"
)
TRACEBACK = re.compile(r"Traceback \(most recent call last\)")
_EXCEPTION = re.compile(r"(?m)^([\w.]*(?:Error|Exception|Interrupt))\b")
_TIDYING_UP = re.compile(r"resource_tracker: There appear to be ")


def _was_interrupted_while_leaving(history: History) -> bool:
    in_time = history.before(events.Interrupted, events.Exiting).signals_sent("SIGINT")
    return len(history.signals_sent("SIGINT")) > len(in_time)


def _lines_of(history: History) -> list[str]:
    """Less what Python's resource tracker says as it tidies up after a trainer that we killed."""
    was_killed = history.signals_sent("SIGKILL", "SIGTERM")
    lines = (line for line in history.stderr.splitlines() if line.strip())
    return [line for line in lines if not (was_killed and _TIDYING_UP.search(line))]


def _alarm_in(line: str) -> str:
    """From where it begins, since a progress bar may have left anything ahead of it."""
    found = ALARMS.search(line)
    return line[found.start() :][:200].strip() if found else ""


def first_offence(case: Case) -> str:
    history, lines = case.history, _lines_of(case.history)
    if case.terms.has_own_loop:  # a program may print what it likes, but for new alarms
        usual = {
            generalise(_alarm_in(line)) for run in case.usual for line in run.stderr.splitlines()
        }
        return next((a for a in map(_alarm_in, lines) if a and generalise(a) not in usual), "")
    if "KeyboardInterrupt" in history.stderr and _was_interrupted_while_leaving(history):
        return ""  # Python prints that itself, whoever's code it lands in
    offending = [line for line in lines if ALARMS.search(line)]
    if not history.of(events.Error):
        offending += [line for line in lines if TRACEBACK.search(line)]
        if not history.of(events.Fault) or len(lines) > _MAX_PLAIN_LINES or history.of(events.Cut):
            offending += lines
    return (offending[0].strip(_BLANK) or offending[0])[:200] if offending else ""


def check(case: Case) -> Iterator[Finding]:
    if line := first_offence(case):
        start = generalise(re.split(r"[:<(]", line)[0].strip())[:40]
        detail = " ".join([start, *_EXCEPTION.findall(case.history.stderr)[:1]])
        yield Finding(Outcome.NOISE, f"on stderr: {line}", detail=detail)
