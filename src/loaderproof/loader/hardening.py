"""The way in to the engine, which may not be usable on this platform or with this torch."""

import functools
import sys
import warnings
from typing import Any

import torch
from torch.utils.data import DataLoader

from loaderproof.options import Options

_import_error: Exception | None = None
if sys.platform == "linux":
    # Now and not on first use, when the trainer may have given up its privileges.
    try:
        from loaderproof.loader import compat, inprocess, iterator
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


def warn_once(loader: DataLoader[Any], reason: str) -> None:
    if not vars(loader).get("_loaderproof_warned"):
        vars(loader)["_loaderproof_warned"] = True
        kind = type(loader)
        warnings.warn(
            f"This {kind.__module__}.{kind.__qualname__} is not hardened: {reason}.",
            RuntimeWarning,
            stacklevel=3,
        )


def make_iterator(loader: DataLoader[Any], options: Options) -> Any:
    if loader.num_workers == 0:
        return inprocess.InProcessIterator(loader, options)
    loader.check_worker_number_rationality()
    return iterator.HardenedIterator(loader, options)


def close_iterators_of(loader: DataLoader[Any]) -> None:
    if not obstacle():
        iterator.close_iterators_of(loader)
