"""How the trainer ended: by itself, with an error that it could handle, or neither."""

import signal
from collections.abc import Iterator

from loaderproof.model.history import History
from loaderproof.model.schedule import Scenario
from loaderproof.model.verdict import Finding, Outcome


def _signal_name(status: int) -> str:
    names = {number.value: number.name for number in signal.Signals}
    return names.get(-status, f"signal {-status}")


def _judge_error(scenario: Scenario, history: History) -> Iterator[Finding]:
    lead_up = history.before("error")
    if lead_up.of("absent") and not lead_up.of("epoch"):
        return  # it turned the workload down
    for error in history.of("error")[:1]:
        kind = error.text.partition(":")[0]
        if scenario.kind == "monitor":
            complaint = "the monitor raised"
        elif not lead_up.of("fault"):
            complaint = "raised with no fault injected"
        elif len(lead_up.of("saving")) > len(lead_up.of("saved")):
            complaint = "raised inside the trainer's checkpoint"
        else:
            yield Finding(Outcome.CLEAN_ERROR, error.text, error.details, kind)
            continue
        yield Finding(Outcome.ABORT, f"{complaint}: {error.text}", error.details, kind)


def _judge_status(history: History, status: int) -> str | None:
    if status < 0:
        name = _signal_name(status)
        if history.signals_sent(name) or (name == "SIGINT" and history.of("interrupted")):
            return None
        fatal = [line for line in history.stderr.splitlines() if "Fatal Python error" in line]
        return f"the trainer died of {name}" + (f": {fatal[0]}" if fatal else "")
    if history.of("error", "interrupted", "unavailable"):
        return None
    if not history.of("done"):
        return f"the trainer exited with status {status} before its work was done"
    return f"the trainer exited with status {status}" if status else None


def check(scenario: Scenario, history: History) -> Iterator[Finding]:
    yield from _judge_error(scenario, history)
    for ending in history.of("exit"):
        status = ending.numbers[0]
        if complaint := _judge_status(history, status):
            yield Finding(
                Outcome.ABORT, complaint, kind=_signal_name(status) if status < 0 else "exit"
            )
