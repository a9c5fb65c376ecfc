"""A generated case, in the terms in which it is drawn and shrunk.

Any sketch makes a fair scenario: ``build`` leaves out what would blame a loader for the workload's
own doing. So the shrinker can change one part without minding the others.
"""

import dataclasses
from typing import NamedTuple

from loaderproof.model.schedule import Action, Point, Scenario, Schedule, Step
from loaderproof.model.workload import STATEFUL_HABITS, HabitName, Workload
from loaderproof.scenarios import vocabulary as words
from loaderproof.scenarios.vocabulary import AWAIT_QUIET, CTRL_C, kill, send

_IN_WORKER: tuple[Point, ...] = ("sample", "init")
_ANYWHERE: tuple[Point, ...] = ("step", "sample", "init", "teardown")
_MAX_SAFE_DEATHS = 3  # more may fall on one batch, and a loader may give up on that
_KILLS_AT_ANY_MOMENT = {"kill-worker", "kill-all", "kill-trainer"}


class Act(NamedTuple):
    text: str
    points: tuple[Point, ...]
    actions: tuple[Action, ...]
    weight: int = 1
    # "death": a worker's. "ending": of the trainer or its loop. "harm": an error may be the best.
    effect: str = ""
    handles: str = ""  # a signal that the trainer needs a handler for
    always: bool = False


def _does(text: str, errand: str, effect: str, weight: int = 1, always: bool = False) -> Act:
    return Act(text, ("sample",), (words.worker_does(errand),), weight, effect, always=always)


ACTS = {
    "kill-self": Act("the worker is killed", _IN_WORKER, (kill("self"),), 10, "death"),
    "kill-worker": Act("a worker is killed", _ANYWHERE, (kill("worker"),), 6, "death"),
    "kill-idle": Act(
        "an idle worker is killed", ("step",), (AWAIT_QUIET, kill("worker")), 3, "death"
    ),
    "kill-all": Act("all workers are killed", _ANYWHERE, (kill("workers"),), 3, "death"),
    "term-self": Act("the worker gets SIGTERM", _IN_WORKER, (send("TERM", "self"),), 2, "death"),
    "kill-helpers": Act(
        "the helper processes are killed", ("step",), (AWAIT_QUIET, kill("helpers")), 4, "death"
    ),
    "segfault": _does("the worker segfaults", "segfault", "death", 2),
    "exit": _does("the worker exits", "exit", "death", 2),
    "exit-always": _does("every worker exits", "exit", "harm", always=True),
    "raise": _does("the dataset raises", "raise", "harm"),
    "unpicklable": _does("the sample can't be pickled", "unpicklable", "harm"),
    "stop-self": Act("the worker is stopped", _IN_WORKER, (send("STOP", "self"),)),
    "slow": Act("the worker is slow", _IN_WORKER, (words.pause(0.3),), 2),
    "very-slow": Act("the sample takes a second", ("sample",), (words.pause(1),)),
    "stop-job": Act(
        "the job is stopped for a moment",
        _ANYWHERE,
        (send("STOP", "group"), words.pause(0.3), send("CONT", "group")),
        2,
    ),
    "usr1-job": Act("the job gets SIGUSR1", _ANYWHERE, (send("USR1", "group"),), 2, "", "SIGUSR1"),
    "term-job": Act("the job gets SIGTERM", _ANYWHERE, (send("TERM", "group"),), 2, "", "SIGTERM"),
    "chld-storm": Act(
        "a storm of SIGCHLD begins", ("step",), (words.storm("CHLD", "trainer"), words.pause(0.02))
    ),
    "alrm-storm": Act(
        "a storm of SIGALRM at the job begins",
        ("step",),
        (words.storm("ALRM", "group"), words.pause(0.02)),
        1,
        "",
        "SIGALRM",
    ),
    "ctrl-c": Act("Ctrl+C is pressed", ("step", "fork"), (CTRL_C,), 4, "ending"),
    "ctrl-c-waiting": Act("Ctrl+C is pressed", _IN_WORKER, (AWAIT_QUIET, CTRL_C), 4, "ending"),
    "kill-trainer": Act("the trainer is killed", _ANYWHERE, (kill("trainer"),), 3, "ending"),
    "hog-and-kill": Act(
        "the worker hangs with the GIL, and the trainer is killed",
        ("sample",),
        (words.worker_does("hog-gil"), AWAIT_QUIET, kill("trainer")),
        1,
        "ending",
    ),
    "fork-and-exit": Act(
        "a fork of the trainer exits", ("step",), (words.trainer_does("fork-and-exit"),), 2
    ),
    "fork-sleeper": Act(
        "a fork of the trainer lives on", ("step",), (words.trainer_does("fork-sleeper"),), 2
    ),
    "no-descriptors": Act(
        "the trainer uses up its descriptors",
        ("step",),
        (words.limit("NOFILE", 128), words.trainer_does("fill-descriptors")),
        2,
        "harm",
    ),
    "small-files": Act(
        "the trainer may make no file over 64 KiB",
        ("step",),
        (words.limit("FSIZE", 65536),),
        1,
        "harm",
    ),
    "tiny-shm": Act("/dev/shm shrinks", ("step",), (words.shrink_shm(4096),), 1, "harm"),
    "no-tmpdir": Act("TMPDIR is removed", ("step",), (words.REMOVE_TMPDIR,), 1, "harm"),
    "no-proc": Act("/proc goes away", ("step",), (words.revoke_proc("gone"),)),
}


@dataclasses.dataclass(frozen=True)
class Fault:
    act: str
    point: Point
    index: int | None = None
    visit: int = 1

    def __str__(self) -> str:
        place = {
            "step": f"after batch {self.index}",
            "sample": f"in sample {self.index}" + f" (fetch {self.visit})" * (self.visit > 1),
            "init": f"in worker start {self.visit}",
            "fork": f"in fork {self.visit}",
            "teardown": "as the loop is left",
        }[self.point]
        return f"{place} {ACTS[self.act].text}"


@dataclasses.dataclass(frozen=True)
class Sketch:
    workload: Workload
    faults: tuple[Fault, ...]
    seed: int = 0


def _fair_faults(sketch: Sketch) -> list[Fault]:
    workload = sketch.workload
    kept: list[Fault] = []
    for fault in sketch.faults:
        is_ending = ACTS[fault.act].effect == "ending"
        needs_main = fault.act.startswith(("ctrl-c", "fork-"))
        if (
            (needs_main and workload.trainer.consumer != "main")
            or (is_ending and any(ACTS[other.act].effect == "ending" for other in kept))
            or (fault.point == "teardown" and not workload.trainer.break_after)
            # An errand sends the process on its way, so a second step would not find it there.
            or any(dataclasses.replace(other, act=fault.act) == fault for other in kept)
        ):
            continue
        kept.append(fault)
    return kept


def _fair_habits(workload: Workload, faults: list[Fault], catches: bool) -> tuple[HabitName, ...]:
    """Less those that would themselves leak, print or differ, under any loader."""
    acts = {fault.act for fault in faults}
    targets = {action.target for act in acts for action in ACTS[act].actions}
    harms = any(ACTS[act].effect == "harm" for act in acts)
    unfair: set[HabitName] = set(STATEFUL_HABITS if catches else ())
    if workload.settings.start_method != "fork" and (
        harms or targets & {"trainer", "group", "helpers"}
    ):
        unfair |= {"shared-lock", "shared-counter"}  # they have a name, and a process to remove it
    if harms or workload.settings.sharing == "file_system" or acts & _KILLS_AT_ANY_MOMENT:
        unfair.add("shared-batch")  # share_memory_() makes a file in /dev/shm, if only briefly
    if "no-descriptors" in acts:
        unfair.add("event-loop")  # asyncio prints a traceback for a loop that it could not make
    return tuple(habit for habit in workload.dataset.habits if habit not in unfair)


def build(sketch: Sketch, name: str = "fuzz") -> Scenario:
    faults = _fair_faults(sketch)
    acts = [ACTS[fault.act] for fault in faults]
    workload = sketch.workload
    catches = workload.trainer.catches_interrupt and any(CTRL_C in act.actions for act in acts)
    habits = _fair_habits(workload, faults, catches)
    # A helper is at risk only if there is a handler for it to inherit.
    handles = {act.handles for act in acts} | {"SIGTERM" * ("helper" in habits)}
    workload = workload.changed(
        habits=habits,
        handles=tuple(sorted(handles - {""})),
        catches_interrupt=catches,
        random=workload.dataset.random
        and not catches,  # the next epoch depends on where it was cut
        keep="all"
        if workload.trainer.keep == "numpy-views" and workload.dataset.payload != "tensor"
        else workload.trainer.keep,
        exit_with_iterator=bool(
            workload.trainer.exit_with_iterator and workload.trainer.break_after
        ),
    )
    steps = tuple(
        Step(fault.point, fault.index, act.actions, act.always, fault.visit)
        for fault, act in zip(faults, acts, strict=True)
    )
    effects = [act.effect for act in acts]
    safe_deaths = 0 if "shared-lock" in habits else _MAX_SAFE_DEATHS  # the lock may die with one
    is_doomed = workload.ends_in_error or "harm" in effects or effects.count("death") > safe_deaths
    text = "; ".join(map(str, faults)) or "no fault is injected"
    return Scenario(
        name,
        text[0].upper() + text[1:],
        Schedule(workload, steps, best_effort=True),
        recoverable=not is_doomed,
        listed=False,
    )
