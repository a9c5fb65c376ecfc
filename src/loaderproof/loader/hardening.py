"""The way in to the engine, which may not be usable on this platform or with this torch."""

import functools
import itertools
import logging
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader

from loaderproof.options import Options

_log = logging.getLogger("loaderproof")
_NOT_THE_USERS = ("loaderproof.", "torch.")
_import_error: Exception | None = None
if sys.platform == "linux":
    # Now and not on first use, when the trainer may have given up its privileges.
    try:
        from loaderproof.loader import compat
        from loaderproof.loader.launch import contexts
        from loaderproof.loader.trainer import in_process, iterator
    except (ImportError, AttributeError) as error:
        _import_error = error


@functools.cache
def obstacle() -> str | None:
    """Why no loader can be hardened, if there is a reason."""
    if sys.platform != "linux":
        return f"it needs Linux, and this is {sys.platform}"
    problem = _import_error
    if problem is None:
        try:
            with torch.device("cpu"):  # whatever the trainer's default is
                compat.verify()
        except (AttributeError, TypeError) as error:
            problem = error
    if problem is None:
        return None
    return f"the private names of torch {torch.__version__} have changed ({problem})"


def obstacle_to(loader: DataLoader[Any]) -> str | None:
    """Why this loader has to keep torch's engine, if it has."""
    if reason := obstacle():
        return reason
    if part := compat.patched_part(has_workers=loader.num_workers > 0):
        return f"the program has replaced torch's {part}"
    return contexts.obstacle(loader) if loader.num_workers else None


def warn(message: str) -> None:
    modules = (
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    inner = itertools.takewhile(lambda name: str(name).startswith(_NOT_THE_USERS), modules)
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=len(list(inner)) + 1)
    except RuntimeWarning:  # the program makes errors of warnings, and would work without us
        _log.warning("%s", message)


def warn_once(loader: DataLoader[Any], reason: str) -> None:
    if not vars(loader).get("_loaderproof_warned"):
        vars(loader)["_loaderproof_warned"] = True
        kind = type(loader)
        warn(f"This {kind.__module__}.{kind.__qualname__} is not hardened: {reason}.")


def make_iterator(
    loader: DataLoader[Any], options: Options, stock: Callable[[], Any], *, drop_in: bool
) -> Any:
    """Ours or else, with a warning, the one that ``stock`` makes."""
    if reason := obstacle_to(loader):
        warn_once(loader, reason)
        return stock()
    if drop_in:
        _log.info("Hardening a DataLoader with %d workers.", loader.num_workers)
    if loader.num_workers == 0:
        return in_process.InProcessIterator(loader, options, drop_in=drop_in)
    loader.check_worker_number_rationality()
    return iterator.HardenedIterator(loader, options, drop_in=drop_in)


def close_iterators_of(loader: DataLoader[Any]) -> None:
    if not obstacle():
        iterator.close_iterators_of(loader)
