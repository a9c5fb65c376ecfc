"""Finds a user's own faults and checkers by name, in any process that needs them."""

import contextlib
import os
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from typing import Any


@contextlib.contextmanager
def searching(folders: Iterable[str]) -> Iterator[None]:
    """They come last, so that no file of the user's shadows a module that we need."""
    added = [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
    sys.path += added
    try:
        yield
    finally:
        sys.path[:] = [folder for folder in sys.path if folder not in added]


def resolve(name: str) -> Any:
    try:
        with searching([os.getcwd()]):
            return pkgutil.resolve_name(name)
    except Exception as error:
        raise ValueError(f"can't import {name}: {type(error).__name__}: {error}") from error


def name_of(definition: Any) -> str:
    """MODULE:ATTR. Trials run in other processes, which can only find it by that name."""
    name = f"{getattr(definition, '__module__', '')}:{getattr(definition, '__qualname__', '')}"
    if name.startswith("__main__:") or not name.partition(":")[2].isidentifier():
        raise ValueError(f"{definition!r} must be defined at the top of a module, not of a script")
    return name
