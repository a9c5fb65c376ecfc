"""Reads the state that a dataset, a sampler or an iterator holds beside its generators."""

import collections
import sys
from typing import Any

import torch

from loaderproof.loader.stats import log
from loaderproof.loader.worker import reach

CONTAINERS = (list, dict, set, collections.deque)
_STUCK = "_starting_state_dict"


def is_stateful(value: object) -> bool:
    has_both = hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
    return has_both and not isinstance(value, torch.nn.Module)  # its state is only weights


class LoadedStates:
    """Loads datasets' states, and sees to it that each holds for one pass only.

    Hugging Face's IterableDataset would begin every later pass at the loaded place too, until
    ``set_epoch`` is called.
    """

    def __init__(self) -> None:
        # Attributes, a name, what was loaded into it, and what a new pass needs there.
        self._stuck: list[tuple[dict[str, Any], str, object, object]] = []

    def load(self, dataset: Any, state: Any) -> None:
        dataset.load_state_dict(state)
        if kind := getattr(sys.modules.get("datasets.iterable_dataset"), "IterableDataset", None):
            for _, inner in reach.find((kind,), dataset):
                self.undo_later(vars(inner), _STUCK, None)

    def undo_later(self, attributes: dict[str, Any], name: str, earlier: object) -> None:
        self._stuck.append((attributes, name, attributes.get(name), earlier))

    def expire(self) -> None:
        """Before a new pass."""
        while self._stuck:
            attributes, name, loaded, earlier = self._stuck.pop()
            if attributes.get(name) is loaded:
                attributes[name] = earlier


def numbers_of(holder: object) -> dict[str, int | float]:
    attributes = getattr(holder, "__dict__", {})
    return {name: value for name, value in attributes.items() if type(value) in (int, float)}


def changed_numbers(holder: object, before: dict[str, Any]) -> list[str]:
    now = numbers_of(holder)
    return [name for name in before if repr(now.get(name)) != repr(before[name])]


def explain_changing(names: list[str]) -> str:
    return (
        f"The dataset changes its {', '.join(map(repr, names))} as it loads, and that was not "
        "saved. Samples that depend on it will differ. Give the dataset state_dict and "
        "load_state_dict."
    )


def warn_of_lost_generator() -> None:
    log.warning(
        "The saved state has a random generator that the dataset or the sampler no longer holds in "
        "the same place, so its draws will differ."
    )
