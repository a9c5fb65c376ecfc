"""Every fault, and the words for scenarios, faults and checkers of your own. See docs/custom.md.

Each module holds a family of faults: their data, their injection, and their recipes for ``fuzz``.
Standalone scripts carry that source. So it uses only the standard library, and imports our own
definitions by name, never as a module. A class's name is its type in stored files.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

# Importing a module is also what lets stored files name its classes.
from loaderproof.faults import (  # noqa: F401
    children,
    connections,
    expectations,
    interrupts,
    preemption,
    proc,
    resources,
    resuming,
    samples,
    signals,
    storage,
    surveys,
    waits,
)
from loaderproof.faults import steps as _steps
from loaderproof.faults.recipe import Recipe
from loaderproof.faults.signals import CTRL_C, kill, send, storm
from loaderproof.faults.steps import after_batch, in_sample, in_worker_start
from loaderproof.faults.waits import AWAIT_QUIET, pause
from loaderproof.model import imports, plain
from loaderproof.model.action import Action, InsideAction, NotLandedError, Step
from loaderproof.model.events import Absent, Batch, Error, Fault, Log, Missed, WorkerStarted
from loaderproof.model.history import History
from loaderproof.model.schedule import Scenario
from loaderproof.model.verdict import Finding, Outcome

__all__ = [
    "AWAIT_QUIET",
    "CTRL_C",
    "Absent",
    "Action",
    "Batch",
    "Error",
    "Fault",
    "Finding",
    "InsideAction",
    "Log",
    "Missed",
    "NotLandedError",
    "Outcome",
    "Recipe",
    "WorkerStarted",
    "after_batch",
    "in_sample",
    "in_worker_start",
    "kill",
    "pause",
    "scenario",
    "send",
    "storm",
]

RECIPES = tuple(
    recipe
    for family in (signals, samples, waits, children, resources, proc, storage, connections)
    for recipe in family.RECIPES
)

_WORKLOAD = (
    *("dataset", "habits", "iterable", "epochs", "batches", "batch_size", "sample_bytes", "random"),
    *("workers", "persistent", "prefetch", "timeout", "sharing", "start_method"),
    *("break_after", "handles", "catches_interrupt"),
)


def scenario(
    name: str,
    summary: str,
    *steps: Step,
    recoverable: bool = True,
    cold: bool = False,
    checkers: Sequence[Callable[[History], Iterable[Finding]]] = (),
    **workload: Any,
) -> Scenario:
    """Steps, and the workload that they are injected into, for the marker's ``scenarios``."""
    if unknown := workload.keys() - _WORKLOAD:
        raise TypeError(f"{min(unknown)!r} is not one of the workload's {', '.join(_WORKLOAD)}")
    if not all(isinstance(step, Step) for step in steps):
        raise TypeError(
            "a fault needs a place: after_batch(...), in_sample(...) or in_worker_start(...)"
        )
    workload["factory"] = workload.pop("dataset", "")
    made = _steps.scenario(name, summary, *steps, recoverable=recoverable, cold=cold, **workload)
    made = dataclasses.replace(made, listed=False, checkers=tuple(map(imports.name_of, checkers)))
    # Through its stored form, which checks every type here and not inside a trial.
    return plain.from_plain(Scenario, plain.to_plain(made))
