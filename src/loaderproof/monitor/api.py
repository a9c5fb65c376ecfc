"""``loaderproof.Monitor``."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from loaderproof.linux.procfs import ProcFS
from loaderproof.monitor import fields
from loaderproof.monitor import log as logs
from loaderproof.monitor.alerts import Alerts
from loaderproof.monitor.background import Background
from loaderproof.monitor.fields import Reading
from loaderproof.monitor.helper import Settings
from loaderproof.monitor.reader import Reader
from loaderproof.monitor.runs import Run
from loaderproof.monitor.summary import Summary

if TYPE_CHECKING:
    from typing_extensions import Self

Sample = dict[str, int | float | None]

_PROC = "/proc"
MIN_INTERVAL, MAX_INTERVAL = 0.01, 86400


class Monitor:
    """Measures a process and all its descendants. Nothing that /proc does can make it raise.

    ``sample()`` measures at once. In a ``with`` block, or from ``start()`` to ``stop()``, it also
    samples in the background.

    Args:
        pid: the root of the tree; by default the process that makes the monitor.
        interval: the seconds between background samples.
        log: a JSON Lines file to which each background sample is appended.
        callbacks: each is called with every background sample, in a thread of the monitor's.
        skip_unknown: leave a figure that can't be read out of every dict, instead of giving None.
    """

    def __init__(
        self,
        pid: int | None = None,
        *,
        interval: float = 1.0,
        log: str | os.PathLike[str] | None = None,
        callbacks: Iterable[Callable[[Sample], object]] = (),
        skip_unknown: bool = False,
    ) -> None:
        if pid is not None and (type(pid) is not int or pid <= 0):
            raise ValueError(f"pid must be a positive integer or None, not {pid!r}")
        is_number = isinstance(interval, int | float) and not isinstance(interval, bool)
        if not (is_number and MIN_INTERVAL <= interval <= MAX_INTERVAL):
            raise ValueError(
                f"interval must be from {MIN_INTERVAL} to {MAX_INTERVAL} seconds, not {interval!r}"
            )
        if not isinstance(log, str | os.PathLike | None):
            raise TypeError(f"log must be a path or None, not {log!r}")
        self._callbacks = list(callbacks) if isinstance(callbacks, Iterable) else []
        if not isinstance(callbacks, Iterable) or not all(map(callable, self._callbacks)):
            raise TypeError(f"callbacks must be a list of functions, not {callbacks!r}")
        self._pid = os.getpid() if pid is None else pid
        self._interval = float(interval)
        self._log = log
        self._skip_unknown = skip_unknown
        self._reader = Reader(ProcFS(_PROC), self._pid)
        self._summary = Summary()
        self._run: Run | None = None  # which the command tells of
        self._alerts = Alerts()
        self._background: Background | None = None
        self._locks: dict[tuple[int, str], threading.RLock] = {}

    def _lock(self, purpose: str) -> threading.RLock:
        """A fork gets new ones, since a thread that it lacks may hold the old."""
        return self._locks.setdefault((os.getpid(), purpose), threading.RLock())

    def _shaped(self, names: Iterable[str], figures: Mapping[str, Any]) -> dict[str, Any]:
        skip = self._skip_unknown
        return {n: figures.get(n) for n in names if not (skip and figures.get(n) is None)}

    def _note(self, reading: Reading) -> None:
        with self._lock("summary"):
            self._run = self._run or Run(reading, self._summary)
            self._run.add(reading)
        self._alerts.look_at(reading)

    def _deliver(self, reading: Reading) -> None:
        self._note(reading)
        for number, callback in enumerate(self._callbacks):
            try:
                callback(self._shaped(fields.OF_THE_TREE, reading.totals))
            except BaseException as error:
                message = f"The monitor's callback {callback!r} raised. It will still be called."
                self._alerts.once(number, message, error)

    def sample(self) -> Sample:
        """The tree's figures now. One that can't be read is None, never 0.

        Beside each total, ``<name>_processes`` says how many processes it covers.
        """
        with self._lock("reader"):
            reading = self._reader.read()
        self._note(reading)
        return self._shaped(fields.OF_THE_TREE, reading.totals)

    def processes(self) -> list[dict[str, Any]]:
        """A dict for each process in the latest sample. It takes one if there has been none."""
        if self._summary.latest is None:
            self.sample()
        assert self._summary.latest is not None
        return [self._shaped(fields.OF_A_PROCESS, row) for row in self._summary.latest.per_process]

    def summary(self) -> Sample:
        """Over all samples so far: each figure's mean and maximum, and each counter's total."""
        with self._lock("summary"):
            figures = self._summary.figures()
        return self._shaped(figures, figures)

    def start(self) -> None:
        """Begin to sample in the background. Raises OSError if the log can't be opened."""
        if self._background and self._background.owner == os.getpid():
            raise RuntimeError("this Monitor is running already")
        file = None if self._log is None else logs.open_to_append(self._log)
        start_ticks, log_fd = self._reader.finder.start_ticks, file.fileno() if file else None
        settings = Settings(self._pid, start_ticks, self._interval, _PROC, log_fd, time.time())
        self._background = Background(settings, file, self._alerts, self._deliver)
        self._background.start()

    def stop(self) -> None:
        """Take a last sample and stop. Interpreter exit does this too."""
        background, self._background = self._background, None
        if background:
            background.stop()

    def __enter__(self) -> "Self":
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
