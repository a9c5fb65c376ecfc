"""Reads the state that a dataset, a sampler or an iterator holds beside its generators."""

from typing import Any

import torch

from loaderproof.loader.stats import log


def is_stateful(value: object) -> bool:
    has_both = hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
    return has_both and not isinstance(value, torch.nn.Module)  # its state is only weights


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
