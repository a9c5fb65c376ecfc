"""Checks a state against the loader that takes it up, and fits it to other workers or ranks."""

import dataclasses
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from loaderproof.loader.saving import order, plain
from loaderproof.loader.saving.state import State, refuse, warn
from loaderproof.loader.saving.surroundings import is_of_order
from loaderproof.loader.worker import holders

_OWN_STATE = "Save each rank's state, and give it back to the same rank."


def is_persistent(loader: DataLoader[Any]) -> bool:
    return bool(loader.persistent_workers and loader.num_workers)


def _check_settings(state: State, loader: DataLoader[Any], drop_in: bool) -> None:
    settings = order.settings_of(loader)
    for name, saved in state.settings.items():
        if (own := settings.get(name)) != saved:
            problem = f"Its {name} is {own!r}, and the state was saved with {saved!r}."
            refuse(problem, drop_in=drop_in and name != "kind of dataset")


def _new_seeds(state: State, rank: int) -> list[Any]:
    """With the old one, new workers would draw what the epoch's first batches drew."""
    steps = state.track["steps"] if state.track else 0
    return [plain.digest([state.seeds[0], state.laps, steps, rank]) >> 2, *state.seeds[1:]]


def _without_lanes(state: State, change: str, rank: int) -> State:
    if state.draws:
        warn(f"{change} The order of the samples is kept, but random draws in them will differ.")
    if any("dataset" in lane for lane in state.lanes):
        warn(f"{change} The dataset's own state can't be carried over, and starts afresh.")
    return dataclasses.replace(state, seeds=_new_seeds(state, rank), lanes=[], ended=[], turn=0)


def _for_another_rank(state: State, loader: DataLoader[Any], drop_in: bool) -> State:
    """Every rank has taken as many batches, but the indices in the state are another's."""
    rank, ranks = order.share_of(loader)
    change = (
        f"The state was saved by rank {state.rank} of {state.ranks}, and this is rank {rank} of "
        f"{ranks}."
    )
    generators = {name: s for name, s in state.generators.items() if is_of_order(name)}
    if isinstance(loader.dataset, IterableDataset):
        if state.is_finished:
            if state.lanes or state.track or state.generators:
                warn(f"{change} Its stream's state is left out, so later epochs may differ.")
            seeds = _new_seeds(state, rank)
            return dataclasses.replace(state, generators={}, lanes=[], track=None, seeds=seeds)
        refuse(f"{change} A stream's place holds for one rank alone. {_OWN_STATE}", drop_in=drop_in)
        return state
    state = dataclasses.replace(_without_lanes(state, change, rank), generators=generators)
    dealer = order.dealer_of(loader)
    if dealer is None:
        if ranks != state.ranks and not state.is_finished:
            problem = f"{change} Only a DistributedSampler's epoch can be dealt out again."
            refuse(problem, drop_in=drop_in)
        warn(
            f"{change} It takes over that rank's position and generators, which is right only if "
            f"all ranks shuffle alike and the sampler gives each its share. {_OWN_STATE}"
        )
    if state.is_finished or not state.track:
        return dataclasses.replace(state, track=None)
    if not state.is_in_order:
        problem = f"{change} With in_order=False the ranks have not taken the same batches."
        refuse(problem, drop_in=drop_in)
    steps, dealt = state.track["steps"] - len(state.undelivered), state.dealt
    if dealer is not None and ranks != state.ranks:
        steps, dealt = 0, dealt + steps * (state.settings["batch size"] or 1) * state.ranks
    first = state.track["first"] if steps else None
    unchecked = {"last": None, "latest": None, "hooks": None, "is_spent": False, "steps": steps}
    track = state.track | unchecked | {"first": first and first | {"digest": None}}
    return dataclasses.replace(state, track=track, undelivered=[], dealt=dealt)


def _for_other_workers(state: State, loader: DataLoader[Any]) -> State:
    change = (
        f"The state was saved with num_workers={state.workers}, and this loader has "
        f"{loader.num_workers}."
    )
    if not isinstance(loader.dataset, IterableDataset):
        return _without_lanes(state, change, state.rank)
    if not state.is_finished:
        refuse(f"{change} Each worker has a stream of its own.", drop_in=False)
    warn(f"{change} Each worker has a stream of its own, so later epochs will differ.")
    return dataclasses.replace(state, lanes=[], ended=[], track=None)


def fit(state: State, loader: DataLoader[Any], *, drop_in: bool) -> State:
    _check_settings(state, loader, drop_in)
    rank, ranks = order.share_of(loader)
    if not state.is_begun:
        is_own = rank == state.rank
        return state if is_own else dataclasses.replace(state, generators={})
    if (rank, ranks) != (state.rank, state.ranks):
        state = _for_another_rank(state, loader, drop_in)
    if loader.num_workers != state.workers:
        state = _for_other_workers(state, loader)
    if is_persistent(loader) != state.is_persistent:
        warn("persistent_workers has changed, so later epochs get other seeds.")
    if names := sorted({name for lane in state.lanes for name in lane.get("changing", ())}):
        warn(holders.explain_changing(names))
    return dataclasses.replace(state, rank=rank, ranks=ranks, workers=loader.num_workers)
