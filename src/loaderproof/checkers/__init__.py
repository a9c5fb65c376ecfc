"""Judges a history. Each checker is a pure function of a case, and yields its findings."""

import dataclasses
import traceback
import types

from loaderproof.checkers import (
    abort,
    data,
    difference,
    habit,
    hang,
    interrupt,
    landing,
    leak,
    noise,
    resume,
    storage,
)
from loaderproof.checkers.case import Case
from loaderproof.model import imports
from loaderproof.model.events import Limit, Stall
from loaderproof.model.verdict import Finding, Outcome

_CHECKERS: tuple[types.ModuleType, ...] = (
    abort,
    data,
    habit,
    hang,
    interrupt,
    landing,
    leak,
    noise,
    storage,
)


def _ask_users_checker(name: str, case: Case) -> list[Finding]:
    """One that fails itself says nothing about the subject."""
    try:
        found = imports.resolve(name)(case.history) or ()
        return [dataclasses.replace(f, outcome=Outcome(f.outcome), checker=name) for f in found]
    except Exception as error:
        summary = f"the checker {name} failed: {error!r}"
        return [Finding(Outcome.UNKNOWN, summary, (traceback.format_exc(),))]


def judge(case: Case) -> tuple[Finding, ...]:
    """All findings, the worst first."""
    checkers = (hang, landing, resume) if case.terms.is_restarted else _CHECKERS
    checkers = (difference,) if case.scenario.schedule.programs else checkers
    findings = [found for checker in checkers for found in checker.check(case)]
    findings += [f for name in case.scenario.checkers for f in _ask_users_checker(name, case)]
    for limit in case.history.of(Limit)[:1]:
        # That is never the subject's failure. Only wrong data that it had delivered still counts.
        findings = [finding for finding in findings if finding.outcome is Outcome.WRONG_DATA]
        stacks = tuple(stack for stall in case.history.of(Stall) for stack in stall.stacks)
        findings.append(Finding(Outcome.UNKNOWN, limit.text, stacks))
    return tuple(sorted(findings, key=lambda finding: finding.outcome.rank))
