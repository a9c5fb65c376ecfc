"""The words for writing a scenario of your own. docs/custom.md explains each."""

import dataclasses
from typing import Any

from loaderproof.model import plain
from loaderproof.model.schedule import Scenario, Step
from loaderproof.scenarios import vocabulary
from loaderproof.scenarios.vocabulary import (
    AWAIT_QUIET,
    CTRL_C,
    after_batch,
    in_sample,
    in_worker_start,
    kill,
    pause,
    send,
    storm,
)

__all__ = [
    "AWAIT_QUIET",
    "CTRL_C",
    "after_batch",
    "in_sample",
    "in_worker_start",
    "kill",
    "pause",
    "scenario",
    "send",
    "storm",
]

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
    made = vocabulary.scenario(
        name, summary, *steps, recoverable=recoverable, cold=cold, **workload
    )
    # Through its stored form, which checks every type here and not inside a trial.
    return plain.from_plain(Scenario, plain.to_plain(dataclasses.replace(made, listed=False)))
