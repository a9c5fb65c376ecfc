"""Draws programs with Hypothesis."""

import dataclasses
import functools
import typing
from collections.abc import Iterator, Sequence
from typing import Any

from hypothesis import strategies as st

from loaderproof.model import program as words
from loaderproof.model.program import Item, Program
from loaderproof.model.workload import StartMethod
from loaderproof.search.diff.settling import settle
from loaderproof.search.drawing import endless, mostly

# Alone or stacked in twos and fours, these fall on both sides of 64 KiB, and exactly on it.
_SIZES = (128, 128, 128, 1024, 4096, 16384, 32768, 65408, 65536, 65664, 262144)
_USUAL_DTYPES = ("float32", "float32", "int64", "uint8", "float16", "float64")
# ``default_collate`` refuses these, and a program that only raises shows little.
_UNSTACKABLE = {
    *("ragged", "sparse-coo", "sparse-csr", "quantized", "nested-tensor", "meta", "storage"),
    *("requires-grad", "parameter", "conj", "neg", "none", "huge-int"),
    *("bytearray", "dataclass", "cycle"),
}
# And ``default_convert`` refuses these too.
_UNCONVERTIBLE = {"reversed", "big-endian", "structured", "objects", "strings", "dates"}
_CONTAINERS = typing.get_args(words.ContainerKind)
_LEAVES = tuple(kind for kind in typing.get_args(words.ItemKind) if kind not in _CONTAINERS)
_MAX_DEPTH = 2
_MIN_CHANGES = 4


def _one_of(literal: Any, times_the_first: int = 1) -> st.SearchStrategy[Any]:
    first, *others = typing.get_args(literal)
    return mostly(first, times_the_first, *others)


@functools.cache
def _samples(avoided: frozenset[str], depth: int = _MAX_DEPTH) -> st.SearchStrategy[Item]:
    leaf = st.builds(
        Item,
        kind=mostly("tensor", 5, "array", "draws", "draws", *_without(_LEAVES, avoided)),
        dtype=st.sampled_from(_USUAL_DTYPES * 8 + typing.get_args(words.Dtype)),
        size=st.sampled_from(_SIZES),
    )
    if not depth:
        return leaf
    parts = _samples(avoided, depth - 1)
    container = st.builds(
        Item,
        kind=mostly("dict", 3, "tuple", "tuple", *_without(_CONTAINERS, avoided)),
        items=mostly(2, 10, *[3] * 8, 4, 1, 1, 0).flatmap(lambda n: st.tuples(*[parts] * n)),
    )
    share = 5 if depth == _MAX_DEPTH else 1
    return st.sampled_from([leaf] * 3 + [container] * 2 * share).flatmap(lambda chosen: chosen)


def _without(kinds: Sequence[str], avoided: frozenset[str]) -> list[str]:
    return [kind for kind in kinds if kind not in avoided]


_SETTINGS = st.builds(
    Program,
    source=_one_of(words.Source, 4),
    samples=mostly(4, 8, *[5, 6, 6, 7, 9] * 4, 12, 12, 1, 0),
    # A nap takes most of a second.
    habit=mostly("none", 50, *["worker-info", "forks", "runs-command", "writes-files"] * 5, "naps"),
    error=_one_of(words.ErrorKind, 50),
    error_in=mostly("sample", 4, "collate", "collate", "init"),
    error_at=st.sampled_from([0, 1, 2, 3]),
    workers=mostly(1, 5, 0, 2, 2, 2, 3),
    batch_size=mostly(2, 3, None, None, None, 1, 3, 4),
    order=_one_of(words.Order, 4),
    drop_last=mostly(False, 3, True),
    collate=mostly("default", 9, *["as-is"] * 9, *typing.get_args(words.Collate)),
    persistent=mostly(False, 2, True),
    prefetch=mostly(None, 4, 1, 4),
    seeds_workers=mostly(False, 4, True),
    # Each of their workers, or their server, imports torch: that takes as long as fifty programs.
    start_method=mostly("fork", 997, "forkserver", "forkserver", "spawn"),
    seed=st.sampled_from([0, 1, 42, 2**32 - 1]),
    mode=_one_of(words.Mode, 8),
    epochs=mostly(1, 7, 2, 2, 3),
    break_after=mostly(None, 20, 1, 1, 2, 2, 0),
    handling=mostly("reads", 2, "changes", "changes", *typing.get_args(words.Handling)),
    keeps=mostly(False, 2, True),
)


@st.composite
def _programs(draw: st.DrawFn, methods: Sequence[StartMethod]) -> Program:
    program = draw(_SETTINGS)
    avoided = set()
    if program.collate != "as-is" and draw(mostly(True, 7, False)):
        avoided = _UNCONVERTIBLE | (_UNSTACKABLE if program.batch_size else set())
    changes: dict[str, Any] = {"sample": draw(_samples(frozenset(avoided)))}
    if methods:
        changes["start_method"] = draw(st.sampled_from(methods))
    if program.habit in ("forks", "runs-command") and draw(st.booleans()):
        changes["mode"] = "handles-signals"
    return settle(dataclasses.replace(program, **changes))


def generate(seed: int, methods: Sequence[StartMethod] = ()) -> Iterator[Program]:
    """Without end, and none twice."""
    last: dict[str, Any] = {}
    for program in endless(_programs(methods), seed):
        # Hypothesis follows each example with variations of it, which would find the same again.
        if sum(value != last.get(name) for name, value in vars(program).items()) >= _MIN_CHANGES:
            last = vars(program)
            yield program
