"""What can be set beyond torch's arguments. ``DataLoader`` describes each option."""

import builtins
import dataclasses
import math
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from loaderproof.messages import hint

_MAX_THREADS = 1024

Errors = type[Exception] | str | Sequence[type[Exception] | str]


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def _is_seconds(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf


def _is_error(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Exception)


def _look_up(name: str) -> object:
    if "." in name:
        try:
            return pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(f"retry_on names {name!r}, which can't be found: {error}") from error
    if not hasattr(builtins, name):
        known = [other for other, value in vars(builtins).items() if _is_error(value)]
        advice = hint(name, known, "name its module too, as in tarfile.ReadError")
        raise ValueError(f"retry_on names {name!r}, which is not built in; {advice}")
    return getattr(builtins, name)


def _error_class(given: object) -> type[Exception]:
    found: Any = _look_up(given) if isinstance(given, str) else given
    if not _is_error(found):
        raise ValueError(f"retry_on takes subclasses of Exception, and {given!r} is not one")
    if issubclass(found, StopIteration):
        raise ValueError("retry_on can't take StopIteration, which ends the data")
    return found  # type: ignore[no-any-return]


def _is_foreign(given: object) -> bool:
    """Whether it is a name that only the training program may be able to import."""
    parts = given.split(".") if isinstance(given, str) else []
    is_dotted = len(parts) > 1 and all(map(str.isidentifier, parts))
    return is_dotted and parts[0] not in sys.stdlib_module_names


@dataclasses.dataclass(frozen=True)
class Options:
    max_retries: int = 3
    shutdown_timeout: float | None = None
    stall_timeout: float | None = None
    replace_bad_samples: int = 0
    restart_streams: bool = False
    retry_on: Errors = ()
    fetch_threads: int = 0

    def __post_init__(self) -> None:
        shutdown, stall = self.shutdown_timeout, self.stall_timeout
        for name, is_valid, expected in (
            ("max_retries", _is_count(self.max_retries), "an integer of 0 or more"),
            (
                "shutdown_timeout",
                shutdown is None or _is_seconds(shutdown),
                "a finite number of seconds, or None",
            ),
            (
                "stall_timeout",
                stall is None or (_is_seconds(stall) and stall > 0),
                "a finite number of seconds above 0, or None",
            ),
            (
                "replace_bad_samples",
                _is_count(self.replace_bad_samples),
                "the most samples to replace, an integer of 0 or more",
            ),
            ("restart_streams", type(self.restart_streams) is bool, "True or False"),
            (
                "fetch_threads",
                _is_count(self.fetch_threads) and self.fetch_threads <= _MAX_THREADS,
                f"an integer from 0 to {_MAX_THREADS}",
            ),
        ):
            if not is_valid:
                raise ValueError(f"{name} must be {expected}, not {getattr(self, name)!r}")
        for given in self._errors_given:
            if not _is_foreign(given):
                _error_class(given)
        if self.retry_on and not self.max_retries:
            raise ValueError("retry_on needs max_retries above 0")

    @property
    def _errors_given(self) -> Sequence[object]:
        return self.retry_on if isinstance(self.retry_on, list | tuple) else [self.retry_on]

    @property
    def error_classes(self) -> tuple[type[Exception], ...]:
        return tuple(map(_error_class, self._errors_given))

    def resolved(self) -> "Options":
        """With classes for names. It may import modules, so it waits until a loader is used."""
        return dataclasses.replace(self, retry_on=self.error_classes) if self.retry_on else self

    @classmethod
    def named(cls, options: Mapping[str, Any]) -> "Options":
        for name in options.keys() - NAMES:
            raise TypeError(f"there is no option {name!r}; {hint(name, NAMES)}")
        return cls(**options)


NAMES = tuple(field.name for field in dataclasses.fields(Options))
