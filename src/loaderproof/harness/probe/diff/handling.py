"""What a program's trainer does to the arrays and tensors of a batch."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from loaderproof.harness.probe.diff.looking import Look
from loaderproof.model.observation import NO, YES, Aspect, Facts


def _attempt(look: Look, aspect: Aspect, act: Callable[[Any], object]) -> dict[str, Facts]:
    found: dict[str, Facts] = {}
    for path, value in look.dense.items():
        found[path] = {"type": type(value).__qualname__, aspect: YES}
        try:
            act(value)
        except (RuntimeError, TypeError, ValueError):
            found[path][aspect] = NO
    return found


def _add_one(value: Any) -> None:
    if isinstance(value, torch.Tensor):
        value.detach().add_(1)
    else:
        value += 1


def _grow(value: Any) -> None:
    if isinstance(value, np.ndarray):
        value.resize(2 * value.size + 1, refcheck=False)
    elif not value.is_quantized:
        # On an alias, since a refusal leaves the tensor with a shape that its storage lacks.
        value.detach().resize_(value.untyped_storage().nbytes() + 1)


def _share(value: Any) -> None:
    if isinstance(value, torch.Tensor):
        value.share_memory_()


def change(look: Look) -> dict[str, Facts]:
    """Memory that two of them share is changed twice."""
    return _attempt(look, "can be changed", _add_one)


def resize(look: Look) -> dict[str, Facts]:
    """The batch must not be read after this."""
    return _attempt(look, "can be resized", _grow)


def share(look: Look) -> dict[str, Facts]:
    return _attempt(look, "can be shared", _share)


def fork() -> None:
    """As a trainer does that saves a checkpoint in the background."""
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
