"""How the trainer ended: by itself, with an error that it could handle, or neither."""

import re
import signal
from collections.abc import Iterator

from loaderproof.checkers import data, storage
from loaderproof.checkers.case import Case
from loaderproof.model import events
from loaderproof.model.history import History
from loaderproof.model.verdict import Finding, Outcome

_CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS)
LAST_WORDS = re.compile(r"(?m)^(?:\[rank\d+\]: )?(([\w.]*(?:Error|Exception)): .*)")


def _signal_name(status: int) -> str:
    names = {number.value: number.name for number in signal.Signals}
    return names.get(-status, f"signal {-status}")


def _judge_error(case: Case) -> Iterator[Finding]:
    history = case.history
    lead_up = history.before(events.Error)
    if lead_up.of(events.Absent) and not lead_up.of(events.EpochBegan):
        return  # it turned the workload down
    for error in history.of(events.Error)[:1]:
        if not case.terms.may_raise:
            complaint = f"the {case.scenario.kind} raised"
        elif not lead_up.of(events.Fault):
            complaint = "raised with no fault injected"
        elif len(lead_up.of(events.Saving)) > len(lead_up.of(events.Saved)):
            complaint = "raised inside the trainer's checkpoint"
        else:
            yield Finding(Outcome.CLEAN_ERROR, error.text, (error.traceback,), error.exception)
            continue
        yield Finding(
            Outcome.ABORT, f"{complaint}: {error.text}", (error.traceback,), error.exception
        )


def _judge_status(history: History, status: int) -> str | None:
    if status < 0:
        name = _signal_name(status)
        if history.signals_sent(name) or (name == "SIGINT" and history.has(events.Interrupted)):
            return None
        fatal = [line for line in history.stderr.splitlines() if "Fatal Python error" in line]
        return f"the trainer died of {name}" + (f": {fatal[0]}" if fatal else "")
    if history.of(events.Error, events.Interrupted, events.Unavailable):
        return None
    if not history.of(events.Done):
        return f"the trainer exited with status {status} before its work was done"
    return f"the trainer exited with status {status}" if status else None


def _judge_program(case: Case) -> Iterator[Finding]:
    """Of a program's ending, only its status and its last words can be seen."""
    history, status = case.history, case.history.status or 0
    got = len(history.of(events.Batch))
    usual = min((len(run.of(events.Batch)) for run in case.usual), default=0)
    if crash := next((number for number in _CRASHES if status in (-number, 128 + number)), None):
        yield Finding(Outcome.ABORT, f"the program died of {crash.name}", kind=crash.name)
    elif history.status is None or history.signals_sent("SIGINT", "SIGTERM", "SIGKILL"):
        return
    elif status:
        text, kind = (LAST_WORDS.findall(history.stderr) or [(f"status {status}", "exit")])[0]
        if history.of(events.Fault) and status > 0:
            yield Finding(Outcome.CLEAN_ERROR, text[:300], kind=kind)
        else:
            cause = "died" if status < 0 else "failed with no fault injected"
            yield Finding(Outcome.ABORT, f"the program {cause}: {text[:300]}", kind=kind)
    elif got < usual and not any([*data.check(case), *storage.check(case)]):
        complaint = f"the program exited with status 0 after {got} of {usual} batches"
        yield Finding(Outcome.ABORT, f"{complaint}, before its work was done", kind="exit")
    elif not history.faulty_file:  # after which only its data says whether it has recovered
        for error in history.of(events.Error)[:1]:
            yield Finding(
                Outcome.CLEAN_ERROR, f"it carried on after {error.text}", kind=error.exception
            )


def check(case: Case) -> Iterator[Finding]:
    if case.terms.has_own_loop:
        yield from _judge_program(case)
        return
    yield from _judge_error(case)
    status = case.history.status
    if status is not None and (complaint := _judge_status(case.history, status)):
        yield Finding(Outcome.ABORT, complaint, kind=_signal_name(status) if status < 0 else "exit")
