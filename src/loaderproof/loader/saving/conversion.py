"""Makes a state of ours from one that torchdata stored. It has no checksums, so it is trusted."""

import copy
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from loaderproof.loader.compat import torchdatas
from loaderproof.loader.saving import order
from loaderproof.loader.saving.state import State, warn
from loaderproof.loader.worker.saved_stream import SavedStreamSource


def _track(hooks: torchdatas.Hooks, steps: int, is_spent: bool = False) -> dict[str, Any]:
    unknown = dict.fromkeys(["last", "start", "first", "latest"]) | {"is_open": True}
    return unknown | {"steps": steps, "is_spent": is_spent, "hooks": hooks if any(hooks) else None}


def convert(stored: Any, state: State, loader: DataLoader[Any]) -> int:
    """Fill in ``state``. Returns how many batches must then be loaded and dropped."""
    try:
        theirs = torchdatas.read(copy.deepcopy(stored))
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"The state that torchdata stored is damaged: {error!r}.") from error
    state.is_begun, state.is_finished, state.seeds = True, theirs.is_finished, theirs.seeds
    state.workers, state.turn, skipped = theirs.workers, theirs.turn, theirs.batches_since
    state.ended = [lane.has_ended for lane in theirs.lanes]
    has_hooks = any(any(lane.hooks) for lane in theirs.lanes)
    if not isinstance(loader.dataset, IterableDataset):
        hooks = [] if order.dealer_of(loader) is not None else theirs.sampler
        state.track = _track(hooks, theirs.drawn)
        state.lanes = [
            {"random": {}, **({"dataset": own[0]} if (own := lane.hooks[0]) else {})}
            for lane in theirs.lanes
        ]
    elif not theirs.workers:
        (lane,) = theirs.lanes
        state.track = _track(lane.hooks, theirs.batches, lane.has_ended)
    elif has_hooks:
        state.lanes = [SavedStreamSource.starting_from(lane.hooks) for lane in theirs.lanes]
    else:
        skipped += theirs.batches
    if state.is_finished:
        state.track = state.track if state.track and state.track["hooks"] else None
        return 0
    if theirs.batches + theirs.batches_since:
        warn("torchdata stored this state, without the generators, so random draws may differ.")
    return skipped
