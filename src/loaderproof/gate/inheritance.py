"""Marks the failures that a loader has from torch's, on which it is built."""

import dataclasses
from collections.abc import Sequence

from loaderproof.harness.runner import Runner
from loaderproof.harness.subjects.loader import TORCH
from loaderproof.model import events
from loaderproof.model.baseline import symptoms_of
from loaderproof.model.ruling import Ruling, Standing

_TORCHS_NAMES = ("torch", TORCH.name, "torch.utils.data.dataloader:DataLoader")


def _may_be_inherited(ruling: Ruling) -> bool:
    subject = ruling.result.subject
    is_failed = ruling.standing is Standing.FAILED and bool(ruling.failed)
    if not is_failed or subject.kind != "loader" or subject.name in _TORCHS_NAMES:
        return False
    return any(start.is_torchs for start in ruling.shown.history.of(events.WorkerStarted))


def mark(runner: Runner, rulings: Sequence[Ruling], seed: int, jobs: int) -> list[Ruling]:
    """By running torch's loader in those scenarios, since each release fails in its own way."""
    suspects = [ruling for ruling in rulings if _may_be_inherited(ruling)]
    torchs = {
        r.result.scenario: r.result for r in rulings if r.result.subject.name in _TORCHS_NAMES
    }
    due = {
        ruling.result.scenario: None for ruling in suspects if ruling.result.scenario not in torchs
    }
    for result in runner.run_all([(TORCH, scenario) for scenario in due], [seed], jobs):
        torchs[result.scenario] = result

    def marked(ruling: Ruling) -> Ruling:
        theirs = set().union(*map(symptoms_of, torchs[ruling.result.scenario].trials))
        is_inherited = symptoms_of(ruling.shown) - {"slow"} <= theirs
        return dataclasses.replace(ruling, is_inherited=is_inherited)

    return [marked(ruling) if _may_be_inherited(ruling) else ruling for ruling in rulings]
