"""What a worker needs to know of its loader."""

import dataclasses
from collections.abc import Callable
from typing import Any

from loaderproof.options import Options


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
