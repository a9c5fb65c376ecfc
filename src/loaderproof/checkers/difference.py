"""A program must not be able to tell that its loader is not torch's, unless it is better off."""

import dataclasses
from collections.abc import Iterator, Sequence

from loaderproof.checkers import abort, hang, leak, noise, tolerances
from loaderproof.checkers.case import Case
from loaderproof.checkers.tolerances import Mismatch
from loaderproof.model import events, observation
from loaderproof.model.history import History
from loaderproof.model.observation import BATCH, END, Facts, Record
from loaderproof.model.program import Program
from loaderproof.model.schedule import Scenario
from loaderproof.model.verdict import Finding, Outcome

_OF_THE_DATA = ("values", "shape", "members")
_ONLY_EXPLAIN = ("meant", "raised as", "thin")


@dataclasses.dataclass(frozen=True)
class Comparison:
    findings: tuple[Finding, ...]  # the first of each kind
    tolerated: frozenset[str]  # names from ``tolerances``


def _mismatches(program: Program, record: Record, controls: Sequence[Record]) -> Iterator[Mismatch]:
    for place, facts in controls[0].items():
        if (seen := record.get(place)) is None or seen == facts:
            continue  # what is absent shows in its container's members, or as a hang or an abort
        for aspect, expected in facts.items():
            if seen.get(aspect, expected) == expected or aspect in _ONLY_EXPLAIN:
                continue
            others = (control.get(place, {}).get(aspect) for control in controls[1:])
            varies = any(other != expected for other in others)
            yield Mismatch(program, place, aspect, facts, seen, varies)
            if aspect == "result":
                return  # from here on the two runs are not at the same point


def _tell(facts: Facts, found: Mismatch) -> str:
    if found.aspect == "result" and "error type" in facts:
        return f"{facts['error type']}: {facts['message']}"
    return facts[found.aspect] or "none"


def _finding(found: Mismatch) -> Finding:
    changes_count = found.aspect == "result" and set(found.sides) == {BATCH, END}
    outcome = (
        Outcome.WRONG_DATA
        if changes_count or found.aspect in _OF_THE_DATA
        else Outcome.UNLIKE_TORCH
    )
    kind = found.aspect + (f" ({found.torch['type']})" if "type" in found.torch else "")
    evidence = (f"torch:   {_tell(found.torch, found)}", f"subject: {_tell(found.subject, found)}")
    return Finding(outcome, f"{kind} at {found.place}", evidence, kind)


def compare(program: Program, record: Record, controls: Sequence[Record]) -> Comparison:
    """What one program saw under the subject, against what it saw in runs under torch."""
    findings: dict[str, Finding] = {}
    tolerated = set()
    for found in _mismatches(program, record, controls):
        if name := tolerances.excuse(found):
            tolerated.add(name)
        else:
            finding = _finding(found)
            findings.setdefault(finding.kind, finding)
    return Comparison(tuple(findings.values()), frozenset(tolerated))


def _failures(scenario: Scenario, history: History) -> list[Finding]:
    """What went wrong with the trial as a whole."""
    checkers = (abort, hang, leak, noise)
    found = (finding for checker in checkers for finding in checker.check(Case(scenario, history)))
    return [finding for finding in found if finding.outcome.is_unsafe]


def worse_failures(
    scenario: Scenario, history: History, controls: Sequence[History]
) -> list[Finding]:
    """Those that no run under torch has. Where torch hangs or aborts, nothing is worse."""
    torchs = {(f.outcome, f.kind) for control in controls for f in _failures(scenario, control)}
    if any(outcome in (Outcome.HANG, Outcome.ABORT) for outcome, _ in torchs):
        return []
    return [f for f in _failures(scenario, history) if (f.outcome, f.kind) not in torchs]


def check(case: Case) -> Iterator[Finding]:
    """Its controls are runs of the same programs under torch's loader."""
    scenario, history, controls = case.scenario, case.history, case.controls
    records = observation.records(history)
    torchs = [observation.records(control) for control in controls]
    for number, program in enumerate(scenario.schedule.programs):
        expected = [record.get(number, {}) for record in torchs]
        yield from compare(program, records.get(number, {}), expected).findings
    yield from worse_failures(scenario, history, controls)
    if not any(control.of(events.Done) for control in controls):
        yield Finding(Outcome.UNKNOWN, "the program does not finish under torch's loader")
