"""Each Ctrl+C must reach the trainer as one KeyboardInterrupt."""

from collections.abc import Iterator

from loaderproof.model.history import History
from loaderproof.model.schedule import Scenario
from loaderproof.model.verdict import Finding, Outcome


def check(scenario: Scenario, history: History) -> Iterator[Finding]:
    raised = len(history.of("interrupted"))
    pressed = len(history.signals_sent("SIGINT"))
    # Python itself discards one that comes during exit, and a trainer that is leaving needs one.
    owed = len(history.before("exiting").signals_sent("SIGINT"))
    if not scenario.schedule.workload.trainer.catches_interrupt:
        owed = min(owed, 1)
    if raised > pressed:
        yield Finding(Outcome.ABORT, f"{raised} KeyboardInterrupts for {pressed} Ctrl+C")
    elif raised < owed:
        carried_on = history.of("done", "exit", "epoch-end")
        # A trainer that is merely stuck may yet raise it, and is the hang checker's business.
        if carried_on or "KeyboardInterrupt" in history.stderr:
            yield Finding(Outcome.LOST_INTERRUPT, "Ctrl+C never reached the trainer")
