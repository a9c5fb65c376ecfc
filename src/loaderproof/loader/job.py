"""What a worker needs to know of its loader."""

import dataclasses
from collections.abc import Callable
from typing import Any

from torch.utils.data import Subset

from loaderproof.options import Options

_PREFETCH_IS_DEFAULT = "_loaderproof_prefetch_is_default"


def note_prefetch(loader: object, given: int | None) -> None:
    """torch puts 2 in the place of None, after which the user's choice can't be told."""
    vars(loader)[_PREFETCH_IS_DEFAULT] = given is None


def chose_prefetch(loader: object) -> bool:
    """Also true if we did not see the loader being made."""
    return not vars(loader).get(_PREFETCH_IS_DEFAULT)


@dataclasses.dataclass(frozen=True)
class Job:
    dataset: Any
    collate_fn: Callable[[Any], Any]
    init_fn: Callable[[int], None] | None
    batched: bool
    batch_size: int | None
    drop_last: bool
    samples_everything: bool  # the sampler is known to draw from the whole dataset
    workers: int
    base_seed: int
    shared_seed: int | None  # for a DataPipe's shuffles
    options: Options
    # The script was written for torch, so a StopIteration may be meant to end its epoch.
    drop_in: bool
    saves: bool = False  # the loader has a state_dict

    @property
    def fetches_in_bulk(self) -> bool:
        dataset = self.dataset
        while type(dataset) is Subset:  # its __getitems__ only passes the call on
            dataset = dataset.dataset
        return self.batched and bool(getattr(dataset, "__getitems__", None))
