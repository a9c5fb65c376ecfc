"""The probe for an unmodified program. It runs in each interpreter that imports torch.

It wraps methods and leaves every object as it is, since frameworks test what class an iterator has.
It finds any subclass of torch's DataLoader that makes its iterator in ``_get_iterator``.
Standalone scripts carry this source.
"""

import contextlib
import dataclasses
import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from loaderproof.harness.probe import link as links
from loaderproof.harness.probe.digest import digest_of
from loaderproof.harness.probe.link import Link
from loaderproof.harness.probe.wrapping import wrap
from loaderproof.harness.spec import ProbeSpec, load
from loaderproof.model.bounds import PAST_AN_EPOCH
from loaderproof.model.events import (
    Batch,
    Done,
    EpochBegan,
    EpochEnded,
    Interrupted,
    Ready,
    WorkerStarted,
)

_STREAM = "_loaderproof_stream"


@dataclasses.dataclass
class _Init:
    link: Link
    theirs: Callable[[int], None] | None

    def __call__(self, worker_id: int) -> None:
        self.link.tell(WorkerStarted(worker_id))
        self.link.reach("init")
        if self.theirs:
            self.theirs(worker_id)


@dataclasses.dataclass
class _Collate:
    """Stands for the point "sample", which counts a worker's batches here."""

    link: Link
    theirs: Callable[[Any], Any]
    batches: int = 0

    def __call__(self, samples: Any) -> Any:
        self.batches += 1
        self.link.reach("sample", self.batches)
        return self.theirs(samples)


class _Agent:
    def __init__(self, link: Link, batches: int, has_data: bool, most: int) -> None:
        self._link = link
        self._batches, self._most = batches, most
        self._lengths: dict[int, int] = {}  # of each loader's epoch, by its dataset
        self._has_data = has_data
        self._loaders = itertools.count(1)
        self._received = 0
        self._inside = threading.local()  # a subclass's method may call its base's

    def watch_class(self, method: Callable[..., Any], loader: Any, *rest: Any, **more: Any) -> Any:
        wrap(type(loader), "_get_iterator", self._make_iterator)
        return method(loader, *rest, **more)

    @contextlib.contextmanager
    def _entered(self) -> Iterator[None]:
        self._inside.now = True
        try:
            yield
        except StopIteration:
            raise
        except Exception as error:
            self._link.tell_error(error)
            raise
        except KeyboardInterrupt:
            self._link.tell(Interrupted())
            raise
        finally:
            self._inside.now = False

    def _make_iterator(self, method: Callable[..., Any], loader: Any) -> Any:
        # A loader without workers is out of reach of all faults but those of storage.
        reads_here = self._has_data and get_worker_info() is None
        if not (loader.num_workers or reads_here) or getattr(self._inside, "now", False):
            return method(loader)
        self._link.become_trainer()  # a program may have several, and fork them
        handles = signal.getsignal(signal.SIGINT) is not signal.default_int_handler
        self._link.tell(EpochBegan(handles, self._make_room_for(loader)))
        self._link.reach("epoch")
        init, collate = loader.worker_init_fn, loader.collate_fn
        loader.worker_init_fn = _Init(self._link, init)
        if any(step.point == "sample" for step in self._link.steps):
            loader.collate_fn = _Collate(self._link, collate)
        try:
            with self._entered():
                iterator = method(loader)
        finally:
            loader.worker_init_fn, loader.collate_fn = init, collate
        process = os.environ.get("RANK") or multiprocessing.current_process().name
        place = f" in rank {process}" if process != "MainProcess" else ""
        setattr(iterator, _STREAM, f"iterator {next(self._loaders)}{place}")
        wrap(type(iterator), "__next__", self._next)
        return iterator

    def _make_room_for(self, loader: Any) -> int:
        """Go on past this epoch's end, if that is affordable. Gives its length, or 0."""
        length = 0
        if not isinstance(loader.dataset, IterableDataset):  # whose len() changes what torch does
            with contextlib.suppress(Exception):
                length = self._lengths[id(loader.dataset)] = len(loader)
        whole = sum(self._lengths.values())
        if whole <= self._most and self._received <= self._batches:
            self._batches = max(self._batches, whole + PAST_AN_EPOCH)
        return length

    def after_fork(self) -> None:
        if getattr(self._inside, "now", False):
            self._link.reach("fork")

    def _next(self, method: Callable[..., Any], iterator: Any) -> Any:
        stream = getattr(iterator, _STREAM, None)
        if stream is None or getattr(self._inside, "now", False):
            return method(iterator)
        self._link.become_trainer()
        if self._received >= self._batches:
            self._stop()
        try:
            with self._entered():
                batch = method(iterator)
        except StopIteration:
            self._link.tell(EpochEnded(stream))
            raise
        self._received += 1
        self._link.tell(Batch((), digest_of(batch), stream))
        self._link.reach("step", self._received)
        return batch

    def _stop(self) -> None:
        """Gently at first, so that the program and its loaders end as they would."""
        self._received += 1
        self._link.tell(Done())
        is_first = self._received == self._batches + 1
        if is_first and threading.current_thread() is threading.main_thread():
            raise SystemExit(0)
        os._exit(0)


def watch_loaders(link: Link, batches: int, has_data: bool, longest_epoch: int) -> None:
    """The program is stopped after so many batches, or after an epoch that is no longer than that.

    ``has_data``: its storage may fail.
    """
    agent = _Agent(link, batches, has_data, longest_epoch)
    # Both, since ``loaderproof.install`` may replace the method between the two.
    # Not ``__init__``, which a subclass may replace and never call, as torchdata's does.
    wrap(DataLoader, "__setattr__", agent.watch_class)
    wrap(DataLoader, "__iter__", agent.watch_class)
    if link.stops_at("fork"):
        os.register_at_fork(after_in_parent=agent.after_fork)


def attach(spec: str) -> None:
    link = links.connect(load(ProbeSpec, spec))
    link.tell(Ready())
    assert link.spec.trial.schedule is not None
    dataset = link.spec.trial.schedule.workload.dataset
    watch_loaders(link, dataset.batches, bool(dataset.data), dataset.longest_epoch)
