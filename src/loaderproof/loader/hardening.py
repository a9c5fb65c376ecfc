"""Gives a loader our iterator, or torch's with a warning where ours can't work."""

import functools
import itertools
import logging
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from loaderproof.options import Options

_log = logging.getLogger("loaderproof")
_NOT_THE_USERS = ("loaderproof.", "torch.")
left_unhardened: dict[str, None] = {}  # each class with the reason, in order
_import_error: Exception | None = None
if sys.platform == "linux":
    # Now and not on first use, when the trainer may have given up its privileges.
    try:
        from loaderproof.loader.compat import iterators, workers
        from loaderproof.loader.launch import contexts
        from loaderproof.loader.saving import keeper, runs
        from loaderproof.loader.trainer import iterator
    except (ImportError, AttributeError) as error:
        _import_error = error


@functools.cache
def _platform_obstacle() -> str | None:
    if sys.platform != "linux":
        return f"it needs Linux, and this is {sys.platform}"
    try:
        if _import_error:
            raise _import_error
        with torch.device("cpu"):  # whatever the trainer's default is
            iterators.verify()
            workers.verify()
    except (ImportError, AttributeError, TypeError) as error:
        return f"the private names of torch {torch.__version__} have changed ({error})"
    return None


def check_platform(consequence: str) -> bool:
    """Whether the engine can run on this system and with this torch. If not, warn."""
    if reason := _platform_obstacle():
        _warn(f"{consequence}: {reason}.")
    return not reason


def _obstacle_to(loader: DataLoader[Any]) -> str | None:
    if part := iterators.patched_part(has_workers=loader.num_workers > 0):
        return f"the program has replaced torch's {part}"
    return contexts.obstacle(loader) if loader.num_workers else None


def obstacle(loader: DataLoader[Any]) -> str | None:
    return _platform_obstacle() or _obstacle_to(loader)


def keeper_of(loader: DataLoader[Any], *, drop_in: bool) -> "keeper.Keeper":
    """What saves and resumes this loader."""
    if reason := obstacle(loader):
        raise RuntimeError(f"This {name_of(loader)} can't be saved or resumed: {reason}.")
    if "_loaderproof_keeper" not in vars(loader):
        vars(loader)["_loaderproof_keeper"] = keeper.Keeper(drop_in)
    return vars(loader)["_loaderproof_keeper"]  # type: ignore[no-any-return]


def _warn(message: str) -> None:
    """The warning names the line of the user's that led here."""
    modules = (
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    inner = itertools.takewhile(lambda name: str(name).startswith(_NOT_THE_USERS), modules)
    try:
        warnings.warn(f"loaderproof: {message}", RuntimeWarning, stacklevel=len(list(inner)) + 1)
    except RuntimeWarning:  # the program makes errors of warnings, and would work without us
        _log.warning("%s", message)


def name_of(loader: DataLoader[Any]) -> str:
    return f"{type(loader).__module__}.{type(loader).__qualname__}"


def warn_once(loader: DataLoader[Any], reason: str) -> None:
    if not vars(loader).get("_loaderproof_warned"):
        vars(loader)["_loaderproof_warned"] = True
        left_unhardened[f"{name_of(loader)} ({reason})"] = None
        _warn(f"This {name_of(loader)} is not hardened: {reason}.")


def make_iterator(
    loader: DataLoader[Any], options: Options, stock: Callable[[], Any], *, drop_in: bool
) -> Any:
    """Our iterator, or the one that ``stock`` makes if this loader can't be hardened."""
    if _platform_obstacle():  # ``check_platform`` has warned
        return stock()
    if reason := _obstacle_to(loader):
        warn_once(loader, reason)
        return stock()
    if drop_in:
        _log.info("Hardening a DataLoader with %d workers.", loader.num_workers)
    if loader.num_workers == 0:
        if options.retry_on and isinstance(loader.dataset, IterableDataset):
            return runs.InProcessIterator.never_saved(loader, options, drop_in=drop_in)
        return iterator.InProcessIterator(loader, options, drop_in=drop_in)
    loader.check_worker_number_rationality()
    return iterator.HardenedIterator(loader, options, drop_in=drop_in)


def close_iterators_of(loader: DataLoader[Any]) -> None:
    if not _platform_obstacle():
        iterator.close_iterators_of(loader)
