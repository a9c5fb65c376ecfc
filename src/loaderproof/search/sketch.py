"""A generated case, in the terms in which it is drawn and shrunk.

Any sketch makes a fair scenario: ``build`` leaves out what would blame a loader for the workload's
own doing. So the shrinker can change one part without minding the others.
"""

import dataclasses

from loaderproof.faults.recipe import Recipe
from loaderproof.faults.signals import CTRL_C, Storm
from loaderproof.model.action import Point, Step
from loaderproof.model.schedule import Scenario, Schedule
from loaderproof.model.workload import HABITS, STATEFUL_HABITS, HabitName, Workload

_MAX_SAFE_DEATHS = 3  # more may fall on one batch, and a loader may give up on that


@dataclasses.dataclass(frozen=True)
class Place:
    point: Point
    index: int | None = None
    visit: int = 1

    def __str__(self) -> str:
        return {
            "step": f"after batch {self.index}",
            "sample": f"in sample {self.index}"
            + (f" (fetch {self.visit})" if self.visit > 1 else ""),
            "init": f"in worker start {self.visit}",
            "fork": f"in fork {self.visit}",
            "teardown": "as the loop is left",
        }[self.point]


@dataclasses.dataclass(frozen=True)
class PlacedFault:
    recipe: Recipe
    place: Place


@dataclasses.dataclass(frozen=True)
class Sketch:
    workload: Workload
    faults: tuple[PlacedFault, ...]
    seed: int = 0


def _runs_a_handler(recipe: Recipe) -> bool:
    is_storm = any(isinstance(action, Storm) for action in recipe.actions)
    return bool(recipe.handles) or is_storm or CTRL_C in recipe.actions


def _fair_faults(sketch: Sketch) -> dict[Place, Recipe]:
    trainer = sketch.workload.trainer
    kept: dict[Place, Recipe] = {}
    # A signal's handler can interrupt a trapped call, which a call on a file never has to expect.
    has_handlers = any(_runs_a_handler(fault.recipe) for fault in sketch.faults)
    for fault in sketch.faults:
        recipe = fault.recipe
        if not (
            (recipe.needs_main_thread and trainer.consumer != "main")
            or (recipe.effect == "ending" and any(r.effect == "ending" for r in kept.values()))
            or (has_handlers and any(action.traps() for action in recipe.actions))
            or (fault.place.point == "teardown" and not trainer.break_after)
        ):
            # One for each place: it may send the process on its way, where a second would miss it.
            kept.setdefault(fault.place, recipe)
    return kept


def _fair_habits(workload: Workload, recipes: list[Recipe], catches: bool) -> tuple[HabitName, ...]:
    """Less those that would themselves leak, print or differ, under any loader."""
    targets = {getattr(action, "target", "") for recipe in recipes for action in recipe.actions}
    harms = any(recipe.effect == "harm" for recipe in recipes)
    hits_trainer = targets & {"trainer", "group"} or any(r.needs_main_thread for r in recipes)
    unfair = {habit for recipe in recipes for habit in recipe.unfair_habits}
    unfair.update(STATEFUL_HABITS if catches else ())
    if workload.settings.start_method != "fork" and (harms or hits_trainer or "helpers" in targets):
        unfair |= {"shared-lock", "shared-counter"}  # they have a name, and a process to remove it
    if harms or workload.settings.sharing == "file_system":
        unfair.add("shared-batch")  # share_memory_() makes a file in /dev/shm, if only briefly
    needed = {action.habit for recipe in recipes for action in recipe.actions}
    habits = [*workload.dataset.habits, *(habit for habit in HABITS if habit in needed)]
    return tuple(dict.fromkeys(habit for habit in habits if habit not in unfair))


def build(sketch: Sketch, name: str = "fuzz", checkers: tuple[str, ...] = ()) -> Scenario:
    faults = _fair_faults(sketch)
    recipes, dataset, trainer = (
        list(faults.values()),
        sketch.workload.dataset,
        sketch.workload.trainer,
    )
    catches = trainer.catches_interrupt and any(CTRL_C in recipe.actions for recipe in recipes)
    habits = _fair_habits(sketch.workload, recipes, catches)
    # A helper is at risk only if there is a handler for it to inherit.
    handles = {recipe.handles for recipe in recipes} | {"SIGTERM" if "helper" in habits else ""}
    lacks_views = trainer.keep == "numpy-views" and dataset.payload != "tensor"
    workload = sketch.workload.changed(
        habits=habits,
        handles=tuple(sorted(handles - {""})),
        catches_interrupt=catches,
        random=dataset.random and not catches,  # the next epoch depends on where it was cut
        keep="all" if lacks_views else trainer.keep,
        exit_with_iterator=bool(trainer.exit_with_iterator and trainer.break_after),
    )
    steps = tuple(
        Step(at.point, at.index, r.actions, r.always, at.visit) for at, r in faults.items()
    )
    effects = [recipe.effect for recipe in recipes]
    safe_deaths = 0 if "shared-lock" in habits else _MAX_SAFE_DEATHS  # the lock may die with one
    is_doomed = workload.ends_in_error or "harm" in effects or effects.count("death") > safe_deaths
    text = "; ".join(f"{place} {r.text}" for place, r in faults.items()) or "no fault is injected"
    return Scenario(
        name,
        text[0].upper() + text[1:],
        Schedule(workload, steps, best_effort=True),
        recoverable=not is_doomed,
        listed=False,
        checkers=checkers,
    )
