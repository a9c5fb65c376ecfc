"""The words in which scenarios are written."""

from typing import Any

from loaderproof.model.schedule import Action, Point, Scenario, Schedule, Step, SubjectKind, Target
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
    """Any further keywords are fields of ``Workload``."""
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


def send(signal: str, target: Target) -> Action:
    return Action("signal", f"SIG{signal}", target)


def kill(target: Target) -> Action:
    return send("KILL", target)


def storm(signal: str, target: Target) -> Action:
    """Thousands a second, until the trainer has dropped the loader."""
    return Action("storm", f"SIG{signal}", target)


def pause(seconds: float) -> Action:
    """Only for a fault that lasts a while. To wait for something, use one of the AWAIT actions."""
    return Action("pause", amount=seconds)


def worker_does(errand: str) -> Action:
    """Let the worker at the point go on to misbehave; see ``probe.samples``."""
    return Action("perform", errand, "self")


def trainer_does(errand: str) -> Action:
    """Let the trainer go on to bring a fault about; see ``probe.errands``."""
    return Action("perform", errand, "trainer")


def limit(resource: str, amount: int) -> Action:
    return Action("limit", f"RLIMIT_{resource}", amount=amount)


def shrink_shm(size: int) -> Action:
    return Action("shrink-shm", amount=size)


def revoke_proc(how: str) -> Action:
    """``denied``, ``gone``, ``hidepid=1`` or ``hidepid=2``. The trainer confirms the refusal."""
    return Action("revoke-proc", how)


def must_exit_within(seconds: float) -> Action:
    return Action("deadline", "exit", amount=seconds)


def must_finish_within(seconds: float) -> Action:
    return Action("deadline", "done", amount=seconds)


def must_hold_at_most(size: int) -> Action:
    """Bytes of shared memory, mapped by all processes together, within a few seconds."""
    return Action("weigh", amount=size)


CTRL_C = send("INT", "group")
REMOVE_TMPDIR = Action("remove-tmpdir")

# The process at a point waits there until the step is over, unless one of these says otherwise.
RELEASE = Action("release")
STAY_STUCK = Action("hold")
RELEASE_STUCK = Action("release", "stuck samples")

AWAIT_QUIET = Action("await", "quiet")  # every process is blocked
AWAIT_TRAINER_BLOCKED = Action("await", "trainer blocked")
AWAIT_STUCK = Action("await", "stuck sample")
AWAIT_BLOCKED_WRITE = Action("await", "blocked write")
AWAIT_FAULT = Action("await", "fault")
AWAIT_INTERRUPTED = Action("await", "interrupted")
