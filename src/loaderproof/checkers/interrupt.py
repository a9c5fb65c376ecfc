"""Each Ctrl+C must reach the trainer as one KeyboardInterrupt."""

from collections.abc import Iterator

from loaderproof.checkers.case import Case
from loaderproof.model import events
from loaderproof.model.verdict import Finding, Outcome


def _check_program(case: Case) -> Iterator[Finding]:
    history = case.history
    # A program with a handler of its own may mean to carry on.
    raises = not any(epoch.handles_interrupt for epoch in history.of(events.EpochBegan))
    ran_on = any(
        len(history.of(events.Batch)) >= len(run.of(events.Batch)) for run in case.usual[:1]
    )
    if history.signals_sent("SIGINT") and raises and ran_on and history.status == 0:
        yield Finding(Outcome.LOST_INTERRUPT, "the program ran to its end after Ctrl+C")


def _check_probe(case: Case) -> Iterator[Finding]:
    scenario, history = case.scenario, case.history
    raised = len(history.of(events.Interrupted))
    pressed = len(history.signals_sent("SIGINT"))
    # Python itself discards one that comes during exit, and a trainer that is leaving needs one.
    owed = len(history.before(events.Exiting).signals_sent("SIGINT"))
    if not scenario.schedule.workload.trainer.catches_interrupt:
        owed = min(owed, 1)
    if raised > pressed:
        yield Finding(
            Outcome.ABORT,
            f"{raised} KeyboardInterrupts for {pressed} Ctrl+C",
            detail="too many interrupts",
        )
    elif raised < owed:
        carried_on = history.of(events.Done, events.Exit, events.EpochEnded)
        # A trainer that is merely stuck may yet raise it, and is the hang checker's business.
        if carried_on or "KeyboardInterrupt" in history.stderr:
            yield Finding(Outcome.LOST_INTERRUPT, "Ctrl+C never reached the trainer")


def check(case: Case) -> Iterator[Finding]:
    return _check_program(case) if case.terms.has_own_loop else _check_probe(case)
