"""What a program saw of its loader. It travels in ``Seen`` events."""

import json
from collections.abc import Iterator
from typing import Literal, NamedTuple

from loaderproof.model.events import Seen
from loaderproof.model.history import History

Aspect = Literal[
    # Of one call to the loader:
    "result",  # BATCH, END, NO_ERROR, PLANTED_ERROR or OTHER_ERROR
    "error type",
    "raised as",  # the type in the worker, where the error says that it had another
    "message",
    "wording",  # whether the message is inside a traceback
    "loader length",
    # Of one object in a batch:
    "type",
    "members",
    "dtype",
    "shape",
    "values",
    "meant",  # the values that were sent, for objects that torch is known to garble
    "strides",
    "thin",  # whether its elements are spread over more than eight times their size
    "flags",
    "writable",
    "same object as",
    "shares memory with",  # in the same batch
    "shares memory outside",  # with a kept batch, or with the dataset
    "storage",
    "is_shared",
    "can be changed",
    "can be resized",
    "can be shared",
    # Of the program as a whole:
    "random state",
    "worker state",
    "child's signals",
    "fetched",
    "files",
    "left undone",
]
Facts = dict[Aspect, str]

BATCH, END, NO_ERROR = "a batch", "the end", "no error"
PLANTED_ERROR, OTHER_ERROR = "the program's own error", "an error"
YES, NO = "yes", "no"
OVER = "the end of the program"  # the moment of a program's last event


class Place(NamedTuple):
    moment: str  # as in "epoch 0, batch 2"
    path: str  # as in "batch['image'][0]"; empty for what is not in a batch

    def __str__(self) -> str:
        return ", ".join(filter(None, self))


Record = dict[Place, Facts]  # of one run of one program, in the order of time


def encode(path: str, facts: Facts) -> str:
    return json.dumps([path, facts])


def records(history: History) -> dict[int, Record]:
    """By the program's position in the schedule."""
    found: dict[int, Record] = {}
    for event in history.of(Seen):
        record = found.setdefault(event.program, {})
        for path, facts in map(json.loads, event.facts):
            record[Place(event.moment, path)] = facts
    return found


def finished(history: History) -> Iterator[int]:
    return (event.program for event in history.of(Seen) if event.moment == OVER)
