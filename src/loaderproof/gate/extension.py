"""A user's module of scenarios, faults and checkers, as ``--extend`` names it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from loaderproof.faults.recipe import Recipe
from loaderproof.gate.toml import ConfigError
from loaderproof.model import imports, plain
from loaderproof.model.schedule import Scenario

_LISTS: dict[str, Callable[[object], bool]] = {
    "SCENARIOS": lambda item: isinstance(item, Scenario),
    "RECIPES": lambda item: isinstance(item, Recipe),
    "CHECKERS": callable,
}


@dataclasses.dataclass(frozen=True)
class Extension:
    scenarios: tuple[Scenario, ...] = ()
    recipes: tuple[Recipe, ...] = ()
    checkers: tuple[str, ...] = ()  # MODULE:ATTR


def _lists_of(name: str) -> dict[str, Sequence[Any]]:
    if name.endswith(".py") or "/" in name:
        raise ValueError("it takes a module's name, as in my_faults, and not a path")
    found = vars(imports.resolve(name))
    lists = {key: found[key] for key in _LISTS if key in found}
    if not lists:
        raise ValueError(f"it defines none of {', '.join(_LISTS)}")
    for key, items in lists.items():
        if not isinstance(items, list | tuple) or not all(map(_LISTS[key], items)):
            raise ValueError(f"{key} must be a list of {key.lower()}")
    return lists


def load(names: Sequence[str]) -> Extension:
    whole = Extension()
    for name in names:
        try:
            lists = _lists_of(name)
            # Through their stored form, which checks every type here and not inside a trial.
            recipes = (
                plain.from_plain(Recipe, plain.to_plain(r)) for r in lists.get("RECIPES", ())
            )
            whole = Extension(
                (*whole.scenarios, *lists.get("SCENARIOS", ())),
                (*whole.recipes, *recipes),
                (*whole.checkers, *map(imports.name_of, lists.get("CHECKERS", ()))),
            )
        except (ValueError, TypeError) as error:
            raise ConfigError(f"can't extend with {name}: {error}") from error
    return whole
