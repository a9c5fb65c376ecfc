"""What a fault may see of the job, and do to it. A trial and a standalone script each have one."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from loaderproof.model.events import Event

if TYPE_CHECKING:
    from loaderproof.linux.seccomp import Trap
    from loaderproof.model.action import Visitor


class Process(Protocol):
    @property
    def pid(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def state(self) -> str: ...  # a letter, as ps shows it
    @property
    def group(self) -> int: ...


class Job(Protocol):
    seed: int
    group: int  # the process group that a terminal's Ctrl+C would reach
    workers: set[int]  # every pid that has fetched samples
    tmpdir: str
    data_folder: str  # in which the workload's habits keep their files
    calls: "Trap"  # holds the system calls that the schedule's actions have asked for
    blocked: set[int]  # the threads whose calls a fault holds back, which never count as busy
    held: list["Visitor"]  # the workers whose samples are stuck
    writer: int  # the worker that was last found blocked in a write
    ongoing: contextlib.ExitStack  # ends the faults that last, once the loop is over

    @property
    def trainer(self) -> int: ...

    def processes(self) -> Sequence[Process]:
        """All that are alive."""

    def of_subject(self) -> Sequence[Process]:
        """Those that the subject has started."""

    def threads_of(self, pid: int) -> Sequence[Process]: ...

    def is_busy(self) -> bool: ...

    def read(self, path: str) -> bytes:
        """A file below /proc, even if the job's own is revoked. Empty if it can't be read."""

    def send(self, process: Process, number: int) -> bool:
        """Signal one of ``processes()``. False if it has gone."""

    def send_to_group(self, number: int) -> bool: ...

    def mount(self, filesystem: str, path: str, options: str) -> None:
        """A fresh one, which only the job sees."""

    def wait_until(self, condition: Callable[[], object]) -> bool:
        """False if the job has been idle for five seconds, and it is still not true."""

    def record(self, event: Event) -> None: ...

    def has(self, kind: type[Event]) -> bool:
        """Whether such an event has been recorded."""
