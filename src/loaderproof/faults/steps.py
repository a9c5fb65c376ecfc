"""Where in a trial an action is placed, and the scenario that holds the steps."""

from typing import Any

from loaderproof.model.action import Action, Point, Step
from loaderproof.model.schedule import Scenario, Schedule, SubjectKind
from loaderproof.model.workload import workload_of


def scenario(
    name: str,
    summary: str,
    *steps: Step,
    kind: SubjectKind = "loader",
    recoverable: bool = True,
    cold: bool = False,
    linger: float = Schedule.linger,
    **workload: Any,
) -> Scenario:
    """Any further keywords are fields of a workload's parts."""
    schedule = Schedule(workload_of(**workload), steps, cold, linger)
    return Scenario(name, summary, schedule, kind, recoverable)


def at(point: Point, *actions: Action) -> Step:
    return Step(point, None, actions)


def after_batch(count: int, *actions: Action) -> Step:
    """In the training step that follows the ``count``-th batch, or reading, of the whole run."""
    return Step("step", count, actions)


def in_checkpoint(count: int, *actions: Action) -> Step:
    return Step("checkpoint", count, actions)


def in_sample(index: int, *actions: Action, always: bool = False, fetch: int = 1) -> Step:
    """The ``fetch``-th time that a worker asks for it, in any epoch."""
    return Step("sample", index, actions, always, fetch)


def in_worker_start(count: int, *actions: Action) -> Step:
    """In the ``count``-th call of worker_init_fn. Beyond the number of workers, a replacement's."""
    return Step("init", None, actions, visit=count)
