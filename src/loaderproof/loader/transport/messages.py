"""What the trainer and a worker say to each other."""

import io
import pickle
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch

from loaderproof.loader.transport.exceptions import Captured

_ONLY_INT = {int}

BATCH, ERROR, END = range(3)  # what a parcel holds; at a stream's end, nothing
RESUMED, RESUMED_UNCHECKED, TRY_AGAIN, TRY_REPLAY, GIVE_UP, START_OVER = range(6)

State = dict[str, bytes]  # a source's, as named pickles; each answer has those that changed
STORED = "stored"  # an entry that is not empty while the state is as a state_dict gave it
Region = bytes | tuple[int, int]  # the bytes themselves, or a slab and how much of it


class Request(NamedTuple):
    """All that it takes to make a batch, and to make it again."""

    indices: bytes  # see freeze
    epoch: int = 0
    seed: int | None = None  # a DataPipe's, from its second epoch on
    spares: bytes | None = None  # other indices, from which substitutes may be taken
    fatal: tuple[int, ...] = ()  # positions whose samples kept killing workers


class Resume(NamedTuple):
    """Where a replacement is to carry on, and what earlier replacements have found out."""

    state: State
    epoch: int
    attempt: int  # how many answered TRY_AGAIN
    was_fatal: bool  # one died while it resumed
    history_length: int  # the requests that were answered, or 0 if they were not kept
    history: tuple[Request, ...]  # only after TRY_REPLAY
    failures: tuple[Hashable, ...] = ()  # the place of each START_OVER since the last batch
    suspects: int = 0  # the requests that come first, and of which one may kill the worker


class Start(NamedTuple):
    """Sent to a new worker, after the launcher's preface and before any pickled job."""

    source: Any  # the class
    use_slabs: bool
    resume: Resume | None


class Ready(NamedTuple):
    """A replacement's reply to ``Resume``. After RESUMED_UNCHECKED another follows later.

    Any worker may send START_OVER at any time, to have a new process try its work again.
    """

    verdict: int
    note: str = ""  # for the user
    place: Hashable = None  # with START_OVER
    error: Captured | None = None  # with GIVE_UP, if the dataset's own error is the reason

    @property
    def carries_on(self) -> bool:
        return self.verdict in (RESUMED, RESUMED_UNCHECKED)


class Notice(NamedTuple):
    """To be logged, after the worker's name."""

    text: str
    is_retry: bool = False
    is_for_all: bool = False  # so the loader says it once, whichever of its workers finds it


class Orders(list[Any]):
    """Several in one message."""


# The messages of every batch are plain tuples, which are quicker to make.
Order = tuple[Any, ...]  # to a worker: a task's number, then the fields of its request
# What the parcel holds, the parcel, changes to the state, and the samples that were replaced.
Answer = tuple[int, Region, State, list[tuple[Any, Any, str]]]
# The numbers of the new slabs (one for each descriptor), of those lent, and of those dropped.
SlabNews = tuple[list[int], list[int], list[int]]
# From a worker: the answer to its oldest unanswered order and any slab news, or None and the rest.
Report = tuple[Answer, SlabNews | None] | tuple[None, Ready | Notice]


def _thaw_tensor(values: Any, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.tensor(values, dtype=dtype, device="cpu").reshape(shape)


class _IndexPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor:  # often one element of a permutation of the whole dataset
            return _thaw_tensor, (value.tolist(), value.dtype, tuple(value.shape))
        return NotImplemented


def freeze(indices: Any) -> bytes:
    """Pickle what the sampler yielded now, since it may change that object before a replay."""
    if type(indices) is list and set(map(type, indices)) == _ONLY_INT:
        return pickle.dumps(indices, 5)
    file = io.BytesIO()
    _IndexPickler(file, pickle.HIGHEST_PROTOCOL).dump(indices)
    return file.getvalue()
