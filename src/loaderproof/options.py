"""What can be set beyond torch's arguments. ``DataLoader`` describes each option."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from loaderproof.messages import hint


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def _is_seconds(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf


@dataclasses.dataclass(frozen=True)
class Options:
    max_retries: int = 3
    shutdown_timeout: float | None = None
    stall_timeout: float | None = None
    replace_bad_samples: int = 0
    restart_streams: bool = False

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
        ):
            if not is_valid:
                raise ValueError(f"{name} must be {expected}, not {getattr(self, name)!r}")

    @classmethod
    def named(cls, options: Mapping[str, Any]) -> "Options":
        for name in options.keys() - NAMES:
            raise TypeError(f"there is no option {name!r}; {hint(name, NAMES)}")
        return cls(**options)


NAMES = tuple(field.name for field in dataclasses.fields(Options))
