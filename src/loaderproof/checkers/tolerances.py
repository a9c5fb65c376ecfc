"""Every way in which a loader may differ from torch's without a finding, as in docs/diff.md."""

import dataclasses
from collections.abc import Callable

from loaderproof.model.observation import (
    BATCH,
    END,
    NO,
    NO_ERROR,
    OTHER_ERROR,
    YES,
    Aspect,
    Facts,
    Place,
)
from loaderproof.model.program import Program


@dataclasses.dataclass(frozen=True)
class Mismatch:
    """One aspect in which two runs of a program differ, with all that each saw in that place."""

    program: Program
    place: Place
    aspect: Aspect
    torch: Facts
    subject: Facts
    torch_varies: bool  # another run under torch saw something else there

    @property
    def sides(self) -> tuple[str, str]:
        return self.torch[self.aspect], self.subject.get(self.aspect, "absent")


def _has_fewer(found: Mismatch, separator: str) -> bool:
    torch, subject = (set(side.split(separator)) - {"nothing"} for side in found.sides)
    return subject <= torch


def _torch_garbles(found: Mismatch) -> bool:
    meant = found.torch.get("meant")
    is_garbled = meant is not None and found.torch["values"] != meant
    return is_garbled and found.aspect in ("values", "strides")


def _keeps_error_type(found: Mismatch) -> bool:
    return found.aspect == "error type" and found.sides[1] == found.torch["raised as"]


def _explains_stacking(found: Mismatch) -> bool:
    """torch trips over the shared memory that it stacks these in, ahead of any other error."""
    kinds = {item.kind for item in found.program.sample.walk()}
    return (
        found.aspect in ("error type", "message")
        and (found.torch["result"], found.torch["error type"]) == (OTHER_ERROR, "RuntimeError")
        and not kinds.isdisjoint(("ragged", "quantized", "conj", "neg"))
    )


def _gets_further(found: Mismatch) -> bool:
    """At an epoch's start, torch unpickles the batches that a break left, and can fail on them."""
    return found.aspect == "result" and found.sides in (
        (OTHER_ERROR, BATCH),
        (OTHER_ERROR, NO_ERROR),
    )


def _allows_more(found: Mismatch) -> bool:
    abilities = ("writable", "can be changed", "can be resized", "can be shared")
    return found.aspect in abilities and found.sides[0] == NO


def _reports_stop_iteration(found: Mismatch) -> bool:
    return (
        found.program.error == "stop-iteration"
        and (found.aspect, found.sides[0]) == ("result", END)
        and found.subject.get("error type") == "RuntimeError"
    )


TOLERANCES: dict[str, Callable[[Mismatch], bool]] = {
    # What another transport can't help:
    "is_shared()": lambda found: found.aspect == "is_shared",
    "storage size and offset": lambda found: found.aspect == "storage",
    "a thin view is packed": lambda found: (
        found.aspect == "strides"
        and (found.torch.get("thin"), found.subject.get("thin")) == (YES, NO)
    ),
    "a copy of shared memory": lambda found: (
        found.aspect == "shares memory outside" and _has_fewer(found, "; ")
    ),
    # Where the subject is no worse:
    "error wording": lambda found: found.aspect == "wording",
    "keeps an error's type": _keeps_error_type,
    "own stacking error": _explains_stacking,
    "StopIteration is an error": _reports_stop_iteration,
    "torch raises": _gets_further,
    "torch refuses": _allows_more,
    "torch garbles": _torch_garbles,
    "cleans up more": lambda found: found.aspect == "left undone" and _has_fewer(found, "; "),
    "torch varies": lambda found: found.torch_varies,
}


def excuse(found: Mismatch) -> str | None:
    return next((name for name, applies in TOLERANCES.items() if applies(found)), None)
