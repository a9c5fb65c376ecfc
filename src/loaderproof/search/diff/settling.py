"""Keeps programs to those that torch's loader accepts, and runs the same way each time."""

import dataclasses
import typing
from typing import Any

from loaderproof.model.program import Item, LastingKind, Program

# With these, torch's trainer shares memory that a worker is still using.
_KEEPING_COLLATES = ("keeps", "resends", "reuses")
_LASTING = set(typing.get_args(LastingKind))


def _is_stacked(program: Program) -> bool:
    is_batched = program.batch_size or program.order == "batch-sampler"
    return bool(is_batched) and program.collate != "as-is"


def _stackable(item: Item) -> Item:
    dtype = "uint8" if item.is_opaque else item.dtype
    return dataclasses.replace(item, dtype=dtype, items=tuple(map(_stackable, item.items)))


def _valid(program: Program) -> dict[str, Any]:
    changes: dict[str, Any] = {"sample": _stackable(program.sample)} if _is_stacked(program) else {}
    if program.order == "batch-sampler":
        changes["batch_size"] = program.batch_size or 2
    if not program.workers:
        changes |= {"persistent": False, "prefetch": None, "start_method": "fork"}
    if program.batch_size is None or program.order == "batch-sampler":
        changes["drop_last"] = False
    if (program.is_stream and program.order != "own-generator") or not program.samples:
        changes["order"] = "sequential"
    if program.error == "none":
        changes |= {"error_in": "sample", "error_at": 0}
    return changes


def _free_of_races(program: Program) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    kinds = {item.kind for item in program.sample.walk()}
    shares = kinds & _LASTING or program.collate in _KEEPING_COLLATES
    if shares and program.handling in ("changes", "resizes"):
        changes["handling"] = "reads"
    if "scratch" in kinds and not _is_stacked(program):  # torch would pickle it as it changes
        changes |= {"batch_size": program.batch_size or 2, "collate": "wrapped"}
    if program.collate == "in-place" and not program.batch_size:
        changes["collate"] = "wrapped"
    if program.collate == "reuses":
        changes["prefetch"] = None
    if "nested-loader" in kinds:  # the subject need not be picklable
        changes["start_method"] = "fork"
    if program.habit == "naps":  # the loop is left while the worker is in its second batch
        changes |= {"workers": 1, "break_after": 1, "error": "none", "order": "sequential"}
        changes["samples"] = max(program.samples, 2 * (program.batch_size or 2))
    return changes


def settle(program: Program) -> Program:
    """The nearest such program."""
    for rule in (_free_of_races, _valid):
        program = dataclasses.replace(program, **rule(program))
    return program
