"""The private names of torchdata's StatefulDataLoader, and those in the states that it stores."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from torch.utils.data import DataLoader

from loaderproof.loader.compat import ITERATOR_FACTORY

MODULE, CLASS = "torchdata.stateful_dataloader.stateful_dataloader", "StatefulDataLoader"

Hooks = list[list[Any]]  # a source's state and its iterator's, each in a list that may be empty


@dataclasses.dataclass(frozen=True)
class Lane:
    hooks: Hooks
    has_ended: bool


@dataclasses.dataclass(frozen=True)
class Stored:
    workers: int
    is_finished: bool
    seeds: list[Any]
    sampler: Hooks
    drawn: int  # from the sampler
    batches: int
    batches_since: int  # delivered after all the rest was noted
    lanes: list[Lane]
    turn: int


def is_stored_by_torchdata(state: object) -> bool:
    return isinstance(state, Mapping) and ("_snapshot" in state or "_num_yielded" in state)


def _hooks(*states: Any) -> Hooks:
    return [[] if state is None else [state] for state in states]


def _lane(state: Any) -> Lane:
    state = state or {}
    fetcher = state.get("fetcher_state") or {}
    hooks = _hooks(state.get("dataset_state"), fetcher.get("dataset_iter_state"))
    return Lane(hooks, bool(fetcher.get("fetcher_ended")))


def read(state: Any) -> Stored:
    snapshot = state.get("_snapshot")
    main = snapshot["_main_snapshot"] if snapshot else state
    workers = main["_num_workers"] if snapshot else 0
    by_worker = [snapshot["_worker_snapshots"][f"worker_{n}"] for n in range(workers)]
    return Stored(
        workers=workers,
        is_finished=bool(state["_iterator_finished"]),
        seeds=[int(main.get("_base_seed", 0)), main["_shared_seed"], main["_shared_seed"]],
        sampler=_hooks(main["_index_sampler_state"], main["_sampler_iter_state"]),
        drawn=main["_sampler_iter_yielded"],
        batches=snapshot["_snapshot_step"] if snapshot else state["_num_yielded"],
        batches_since=state["_steps_since_snapshot"] if snapshot else 0,
        lanes=list(map(_lane, by_worker or [state])),
        turn=(snapshot["_last_yielded_worker_id"] + 1) % workers if snapshot else 0,
    )


def runs_its_own_engine(loader: DataLoader[Any], kind: type) -> bool:
    """A subclass makes the iterators, or torchdata's code has begun already."""
    if getattr(type(loader), ITERATOR_FACTORY) is not getattr(kind, ITERATOR_FACTORY):
        return True
    is_running = type(loader._iterator).__module__.startswith("torchdata.")
    return is_running or getattr(loader, "next_iter_state", None) is not None
