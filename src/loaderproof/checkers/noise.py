"""Output on stderr that a user would take for a crash.

What a subject says through logging or warnings never counts. After a fault it may also explain
itself in a few plain lines, and print the traceback of an error that it goes on to raise.
"""

import re
from collections.abc import Iterator

from loaderproof.model.history import History
from loaderproof.model.schedule import Scenario
from loaderproof.model.verdict import Finding, Outcome

_MAX_PLAIN_LINES = 20
_BLANK = " \t\0"  # torch ends the messages of its signal handlers with a NUL
ALARMS = re.compile(
    r"Exception ignored|Exception in thread|Fatal Python error|terminate called|resource_tracker:"
)
TRACEBACK = re.compile(r"Traceback \(most recent call last\)")
_TIDYING_UP = re.compile(r"resource_tracker: There appear to be ")


def _was_interrupted_while_leaving(history: History) -> bool:
    in_time = history.before("interrupted", "exiting").signals_sent("SIGINT")
    return len(history.signals_sent("SIGINT")) > len(in_time)


def lines_of(history: History) -> list[str]:
    """Less what Python's resource tracker says as it tidies up after a trainer that we killed."""
    was_killed = history.signals_sent("SIGKILL") or history.signals_sent("SIGTERM")
    lines = (line for line in history.stderr.splitlines() if line.strip())
    return [line for line in lines if not (was_killed and _TIDYING_UP.search(line))]


def check(scenario: Scenario, history: History) -> Iterator[Finding]:
    lines = lines_of(history)
    if "KeyboardInterrupt" in history.stderr and _was_interrupted_while_leaving(history):
        return  # Python prints that itself, whoever's code it lands in
    offending = [line for line in lines if ALARMS.search(line)]
    if not history.of("error"):
        offending += [line for line in lines if TRACEBACK.search(line)]
        if not history.of("fault") or len(lines) > _MAX_PLAIN_LINES or history.of("cut"):
            offending += lines
    if offending:
        yield Finding(Outcome.NOISE, f"on stderr: {offending[0].strip(_BLANK)[:200]}")
