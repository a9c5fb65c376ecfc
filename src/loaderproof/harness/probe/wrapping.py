"""Watches a method of a user's class, and leaves its objects as they are."""

import functools
from collections.abc import Callable
from typing import Any


def wrap(kind: type, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(kind, name)
    if not hasattr(original, "is_watched"):

        @functools.wraps(original)
        def wrapped(*arguments: Any, **options: Any) -> Any:
            return wrapper(original, *arguments, **options)

        wrapped.is_watched = True  # type: ignore[attr-defined]
        setattr(kind, name, wrapped)
