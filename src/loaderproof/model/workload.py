"""What runs in a trial, faults aside: a dataset, the loader's settings and a trainer."""

import dataclasses
import signal
import typing
from typing import Any, Literal

from loaderproof.messages import hint

StartMethod = Literal["fork", "forkserver", "spawn"]
MAX_BATCH_SIZE = 10_000  # a batch's indices must fit in one message to the keeper

# What real datasets do besides returning numbers. Each is a class in ``harness.probe.habits``.
HabitName = Literal[
    "shared-lock",
    "file-lock",
    "cache-file",
    "temp-file",
    "stored-data",
    "command",
    "helper",
    "thread-pool",
    "event-loop",
    "inherited-event-loop",
    "nested-loader",
    "aliased-arrays",
    "odd-layouts",
    "threaded-collate",
    "shared-batch",
    "shared-counter",
    "own-generator",
    "hidden-generator",
    "recent-samples",
    "odd-error",
]
HABITS: tuple[HabitName, ...] = typing.get_args(HabitName)
# With these, a sample depends on which samples its worker has fetched before.
STATEFUL_HABITS: set[HabitName] = {"own-generator", "hidden-generator", "recent-samples"}


def check_import_name(name: object, example: str) -> None:
    parts = name.replace(":", ".", 1).split(".") if isinstance(name, str) else [""]
    if not all(part.isidentifier() for part in parts) or ":" not in str(name):
        raise ValueError(f"{name!r} is not MODULE:ATTR, as in {example}")


def _check_positive(part: object, *names: str) -> None:
    for name in names:
        if getattr(part, name) < 1:
            raise ValueError(f"{name} must be 1 or more")


@dataclasses.dataclass(frozen=True)
class Dataset:
    batches: int = 24  # in an epoch; for a monitor, the number of readings that it takes
    iterable: bool = False  # each worker streams the batches that a sampler would have dealt it
    factory: str = ""  # MODULE:ATTR of the user's map-style dataset, whose samples travel along
    habits: tuple[HabitName, ...] = ()
    data: tuple[str, ...] = ()  # a program's own files, folders and servers: see ``sources``
    # A sample holds one tensor, fifty of them, or bytes, which no loader can share as a tensor.
    payload: Literal["tensor", "many-tensors", "bytes"] = "tensor"
    sample_bytes: int = 32 * 1024
    sample_seconds: float = 0
    # Shuffle, and draw from the random generators, so that a redone batch can come out different.
    random: bool = False
    workers_ignore_term: bool = False
    longest_epoch: int = 0  # a command is not stopped within an epoch of up to so many batches

    def __post_init__(self) -> None:
        _check_positive(self, "batches", "sample_bytes")
        if self.factory:
            check_import_name(self.factory, "my_package.data:make_dataset")
        if isinstance(self.habits, str):
            raise ValueError(f"habits must be a list, as in [{self.habits!r}]")
        for habit in self.habits:
            if habit not in HABITS:
                advice = hint(str(habit), HABITS, f"there are {', '.join(HABITS)}")
                raise ValueError(f"{habit!r} is not a habit; {advice}")


@dataclasses.dataclass(frozen=True)
class LoaderSettings:
    workers: int = 2
    batch_size: int = 4
    persistent: bool = False
    prefetch: int | None = None
    timeout: float = 0
    sharing: Literal["file_descriptor", "file_system"] = "file_descriptor"
    start_method: StartMethod = "fork"
    custom_collate: bool = False

    def __post_init__(self) -> None:
        _check_positive(self, "workers", "batch_size")
        if self.batch_size > MAX_BATCH_SIZE:
            raise ValueError(f"batch_size can be at most {MAX_BATCH_SIZE}")


@dataclasses.dataclass(frozen=True)
class TrainerHabits:
    epochs: int = 1
    # "thread" iterates off the main thread. "handover" calls iter() in a thread that then ends.
    # "prefetch" iterates in a daemon thread that is still running when the trainer exits.
    consumer: Literal["main", "thread", "handover", "prefetch"] = "main"
    idle_thread: bool = False  # takes the signals that the main thread blocks
    keep: Literal["recent", "epoch", "all", "numpy-views"] = "recent"
    break_after: int | None = None  # batches of the first epoch; in every epoch if "recreate"
    recreate: bool = False  # a new loader for each epoch
    exit_with_iterator: bool = False
    handles: tuple[str, ...] = ()  # signals for which the trainer has a handler
    catches_interrupt: bool = False  # and goes on to the next epoch
    unprivileged: bool = False  # root is never denied anything in /proc
    slow_stderr: bool = False

    def __post_init__(self) -> None:
        _check_positive(self, "epochs")
        if unknown := set(self.handles).difference(signal.Signals.__members__):
            raise ValueError(f"{min(unknown)!r} is not a signal")


@dataclasses.dataclass(frozen=True)
class Workload:
    dataset: Dataset = Dataset()
    settings: LoaderSettings = LoaderSettings()
    trainer: TrainerHabits = TrainerHabits()

    @property
    def fields(self) -> dict[str, Any]:
        """Those of all three parts. No two have the same name."""
        return vars(self.dataset) | vars(self.settings) | vars(self.trainer)

    @property
    def unusual(self) -> dict[str, Any]:
        """The fields that differ from a plain workload's, apart from its size."""
        plain = Workload().fields | {
            "batches": self.dataset.batches,
            "batch_size": self.settings.batch_size,
        }
        return {name: value for name, value in self.fields.items() if value != plain[name]}

    def changed(self, **fields: Any) -> "Workload":
        """A copy with other values for some of ``fields``."""
        if unknown := fields.keys() - self.fields.keys():
            raise TypeError(f"a workload has no {min(unknown)!r}")
        parts = (
            dataclasses.replace(part, **{k: v for k, v in fields.items() if k in vars(part)})
            for part in vars(self).values()
        )
        return Workload(*parts)

    @property
    def samples(self) -> int:
        return self.dataset.batches * self.settings.batch_size

    @property
    def needs_control(self) -> bool:
        """Whether only a fault-free run can tell what the samples should be."""
        data = self.dataset
        return bool(data.random or data.factory or STATEFUL_HABITS.intersection(data.habits))

    @property
    def ends_in_error(self) -> bool:
        """Whether a habit makes a clean error the best outcome, even with no fault."""
        habits, forks = self.dataset.habits, self.settings.start_method == "fork"
        return "odd-error" in habits or ("inherited-event-loop" in habits and forks)


workload_of = Workload().changed
