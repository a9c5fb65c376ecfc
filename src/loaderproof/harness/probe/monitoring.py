"""The loop that a monitor is put through, beside a small tree of processes."""

from collections.abc import Callable, Mapping
from typing import Any

from loaderproof.harness.probe.errands import Errands
from loaderproof.harness.probe.link import Link
from loaderproof.model.workload import Workload

# A live trainer has some of each, so a zero stands for something that could not be read.
_NEVER_ZERO = ("processes", "rss_bytes", "pss_bytes", "open_fds")


class Monitoring:
    def __init__(
        self, subject: Any, workload: Workload, seed: int, link: Link, errands: Errands
    ) -> None:
        self._subject = subject
        self._workload = workload
        self._link = link
        self._errands = errands
        self._sample: Callable[[], Any] | None = None

    def _read(self) -> None:
        if self._sample is None:
            is_class = isinstance(self._subject, type)
            self._sample = self._subject().sample if is_class else self._subject
        reading = self._sample()
        figures = reading if isinstance(reading, Mapping) else {}
        if zeros := [name for name in _NEVER_ZERO if figures.get(name) == 0]:
            self._link.emit("bad-data", f"corrupt: reported 0 for {', '.join(zeros)}")

    def warm_up(self) -> None:
        self._read()

    def run(self) -> None:
        for _ in range(self._workload.settings.workers):
            self._errands.children.sleeper()
        for count in range(1, self._workload.dataset.batches + 1):
            self._read()
            self._link.emit("reading")
            self._errands.run(self._link.reach("step", count))

    def report_interrupt(self) -> None:
        self._link.emit("interrupted")

    def let_go(self) -> None:
        """A monitor is built once and lives as long as the trainer."""
