"""A function that takes one reading of the job's resources, or a class with ``sample()``."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from loaderproof.checkers.case import Terms
from loaderproof.faults.children import start_sleeper
from loaderproof.harness.subjects.base import Adapter
from loaderproof.model import events
from loaderproof.model.action import Inside
from loaderproof.model.schedule import Schedule

if TYPE_CHECKING:
    from loaderproof.harness.probe.link import Link

# A live trainer has some of each, so a zero stands for something that could not be read.
NEVER_ZERO = ("processes", "rss_bytes", "pss_bytes", "open_fds")


class MonitorAdapter(Adapter):
    terms = Terms(may_raise=False)
    driver = f"{__name__}:Monitoring"


class Monitoring:
    """Runs in the trial: takes readings, beside a small tree of processes."""

    def __init__(self, subject: Any, schedule: Schedule, link: "Link") -> None:
        self._subject = subject
        self._workload = schedule.workload
        self._link = link
        self._sample: Callable[[], Any] | None = None

    @staticmethod
    def check_subject(subject: Any) -> None:
        if isinstance(subject, type) and not hasattr(subject, "sample"):
            raise TypeError("it is a class without a sample() method")

    def _read(self) -> None:
        if self._sample is None:
            is_class = isinstance(self._subject, type)
            self._sample = self._subject().sample if is_class else self._subject
        reading = self._sample()
        figures = reading if isinstance(reading, Mapping) else {}
        if zeros := [name for name in NEVER_ZERO if figures.get(name) == 0]:
            self._link.tell(events.BadData(f"reported 0 for {', '.join(zeros)}"))

    def warm_up(self) -> None:
        self._read()

    def run(self) -> None:
        for _ in range(self._workload.settings.workers):
            start_sleeper(Inside(self._link.tell, self._link.cleanup, {}))
        for count in range(1, self._workload.dataset.batches + 1):
            self._read()
            self._link.tell(events.Reading())
            self._link.reach("step", count)

    def report_interrupt(self) -> None:
        self._link.tell(events.Interrupted())

    def let_go(self) -> None:
        """A monitor is built once and lives as long as the trainer."""
