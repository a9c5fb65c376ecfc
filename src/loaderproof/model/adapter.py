"""What is known of a loader that has a short name: how it is built, and what it is held to."""

import dataclasses
import typing
from collections.abc import Callable
from typing import Literal

from loaderproof.messages import hint
from loaderproof.model.schedule import Schedule
from loaderproof.model.workload import HABITS, HabitName, Workload, check_import_name

# "order": unshuffled, samples come by index. "draws": what samples draw from the global generators
# is the same after a fault or a resume. "resume": it has state_dict and load_state_dict.
Promise = Literal["order", "draws", "resume"]
# "processes" start in any way that is asked for, and "spawned" ones only by spawn.
Workers = Literal["processes", "spawned", "threads"]
Option = Literal["streams", "timeout", "persistent_workers", "prefetch_factor", "sharing_strategy"]

_USES: dict[Option, Callable[[Workload], object]] = {
    "streams": lambda workload: workload.dataset.iterable,
    "timeout": lambda workload: workload.settings.timeout,
    "persistent_workers": lambda workload: workload.settings.persistent,
    "prefetch_factor": lambda workload: workload.settings.prefetch,
    "sharing_strategy": lambda workload: workload.settings.sharing == "file_system",
}
_MAX_SPAWNED_EPOCHS = 10
_START_METHODS = {"spawned": ("fork", "spawn"), "threads": ("fork",)}


@dataclasses.dataclass(frozen=True)
class Adapter:
    build: str  # MODULE:ATTR of a callable with the signature of torch's DataLoader
    package: str  # as pip knows it
    tracker: str = ""  # the URL at which its bugs are reported
    workers: Workers = "processes"
    promises: tuple[Promise, ...] = ()
    lacks: tuple[Option | HabitName, ...] = ()  # a habit: it is not meant for such a dataset
    needs: tuple[str, ...] = ()  # further packages

    def __post_init__(self) -> None:
        check_import_name(self.build, "my_package.testing:build")
        for words, known in (
            ((self.workers,), typing.get_args(Workers)),
            (self.promises, typing.get_args(Promise)),
            (self.lacks, (*_USES, *HABITS)),
            (self.needs, self.needs),
        ):
            if isinstance(words, str):
                raise ValueError(f"{words!r} must be in a tuple, as in ({words!r},)")
            for word in (word for word in words if word not in known):
                raise ValueError(f"{word!r} is not known; {hint(str(word), known)}")

    @property
    def packages(self) -> tuple[str, ...]:
        return self.package, *self.needs

    @property
    def install_line(self) -> str:
        return f"pip install {' '.join(self.packages)}"

    def fitted(self, schedule: Schedule) -> Schedule:
        """To a scenario, "fork" is the default. The dataset must know if that means spawn."""
        if self.workers != "spawned" or schedule.workload.settings.start_method != "fork":
            return schedule
        workload = schedule.workload.changed(start_method="spawn")
        return dataclasses.replace(schedule, workload=workload)

    def why_not(self, schedule: Schedule) -> str | None:
        """Why a schedule does not apply to this loader, if that is known without running it."""
        workload, points = schedule.workload, {step.point for step in schedule.steps}
        for option in (
            option for option in _USES if option in self.lacks and _USES[option](workload)
        ):
            return f"it takes no {'iterable dataset' if option == 'streams' else option}"
        for habit in (habit for habit in workload.dataset.habits if habit in self.lacks):
            return f"it is not meant for a dataset with the habit {habit}"
        method = workload.settings.start_method
        if method not in _START_METHODS.get(self.workers, (method,)):
            return f"it starts no workers by {method}"
        if self.workers in ("spawned", "threads") and "fork" in points:
            return "it does not fork"
        if self.workers == "spawned" and workload.trainer.epochs > _MAX_SPAWNED_EPOCHS:
            return "it starts new interpreters in each epoch, which is too slow for so many"
        if self.workers == "threads" and ("init" in points or workload.dataset.workers_ignore_term):
            return "it has no worker process"
        return None
