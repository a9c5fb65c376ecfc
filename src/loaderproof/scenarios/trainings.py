"""Where ``loaderproof resume`` ends a training. Each step is taken in a run of its own.

``harness.subjects.training`` turns each into a number of optimizer steps, from an unbroken run.
"""

from loaderproof.faults.preemption import KillInCheckpoint, Preempt
from loaderproof.faults.steps import at, scenario
from loaderproof.model.action import Action
from loaderproof.model.schedule import Scenario


def _ended(name: str, summary: str, *actions: Action) -> Scenario:
    steps = (at("update", action) for action in actions)
    return scenario(f"resume/{name}", summary, *steps, kind="training", cold=True, linger=0.5)


SCENARIOS = (
    _ended("mid-epoch", "SIGKILL in mid-epoch", Preempt("mid-epoch")),
    _ended("epoch-edge", "SIGKILL at the edge of an epoch", Preempt("epoch-end")),
    _ended("later-epoch", "SIGKILL in the middle of a later epoch", Preempt("later-epoch")),
    _ended(
        "twice", "SIGKILL, and again once it has saved anew", Preempt("mid-epoch"), Preempt("next")
    ),
    _ended("in-checkpoint", "SIGKILL while a checkpoint is being written", KillInCheckpoint()),
    _ended(
        "term-mid-epoch", "SIGTERM and a grace period, in mid-epoch", Preempt("mid-epoch", True)
    ),
    _ended(
        "term-epoch-edge",
        "SIGTERM and a grace period, at an epoch's edge",
        Preempt("epoch-end", True),
    ),
)
