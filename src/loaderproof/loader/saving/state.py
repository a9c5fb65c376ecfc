"""What is saved. The names of the fields are stored, so changing one needs a new version."""

from dataclasses import dataclass, field
from typing import Any

from loaderproof.loader.stats import log


@dataclass
class State:
    settings: dict[str, Any]  # those that a loader must share to take it up
    workers: int
    is_persistent: bool
    rank: int
    ranks: int
    # What the trainer's process holds at the time of saving:
    generators: dict[str, Any] = field(
        default_factory=dict
    )  # the loader's, the sampler's and the dataset's
    epochs: list[int | None] = field(default_factory=list)  # of the samplers, then the dataset
    trainer: int | None = None  # a checksum of torch's global generator, if later epochs need it
    # The latest epoch:
    is_begun: bool = False
    is_finished: bool = True
    seeds: list[Any] = field(
        default_factory=list
    )  # the workers', a DataPipe's first, and its latest
    track: dict[str, Any] | None = None  # of the sampler or, without workers, of the stream
    undelivered: list[Any] = field(default_factory=list)  # indices that the sampler has given
    dealt: int = 0  # samples that were trained on before the number of ranks last changed
    is_in_order: bool = True
    draws: bool = False  # whether making a batch may draw random numbers
    # A lane for each worker, or one for a map-style dataset in the trainer:
    lanes: list[dict[str, Any]] = field(default_factory=list)
    ended: list[bool] = field(default_factory=list)
    turn: int = 0
    laps: int = 1  # the epochs that these workers have begun


def warn(problem: str) -> None:
    log.warning("The DataLoader does not resume exactly. %s", problem)


def refuse(problem: str, *, drop_in: bool) -> None:
    """A script that was written for torchdata would have gone on, so it is only warned."""
    if not drop_in:
        raise ValueError(f"The DataLoader can't resume from this state. {problem}")
    warn(problem)
