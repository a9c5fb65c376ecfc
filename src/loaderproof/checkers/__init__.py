"""Judges a history. Each checker is a pure function of it, and yields its findings."""

from collections.abc import Sequence

from loaderproof.checkers import (
    abort,
    command,
    data,
    difference,
    habit,
    hang,
    interrupt,
    landing,
    leak,
    limit,
    noise,
)
from loaderproof.checkers.data import first_divergence
from loaderproof.checkers.signature import signature
from loaderproof.model.history import History
from loaderproof.model.schedule import Scenario
from loaderproof.model.verdict import Finding

__all__ = ["first_divergence", "judge", "signature"]

_CHECKERS = (abort, data, habit, hang, interrupt, landing, leak, noise)


def judge(
    scenario: Scenario, history: History, controls: Sequence[History] = ()
) -> tuple[Finding, ...]:
    """All findings, the worst first. ``controls`` are fault-free runs with the same seed."""
    if scenario.kind == "command":
        findings = [*hang.check(scenario, history), *landing.check(scenario, history)]
        findings += command.check(history, controls)
    elif scenario.schedule.programs:
        findings = list(difference.check(scenario, history, controls))
    else:
        findings = [found for checker in _CHECKERS for found in checker.check(scenario, history)]
        findings += data.compare(history, controls)
    return tuple(sorted(limit.excuse(findings, history), key=lambda finding: finding.outcome.rank))
