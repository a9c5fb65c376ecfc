"""A program's dataset, with its side effects and its errors."""

import os
import random
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, Subset, get_worker_info

from loaderproof.harness.probe.diff import errors
from loaderproof.harness.probe.diff.journal import Journal
from loaderproof.harness.probe.diff.samples import Maker
from loaderproof.model.program import Program

NAP = "a slow sample"
_NAP_SECONDS = 0.8
_SURVIVED, _INTERRUPTED, _HANDLED = 0, 3, 4
_FATES = {_SURVIVED: "ignored", _INTERRUPTED: "KeyboardInterrupt", _HANDLED: "handled"}
handled: list[int] = []  # by the trainer's signal handlers, in this process


def _fate_of_a_fork(number: signal.Signals) -> str:
    """What this signal does to a fork of this process. The fork sends it to itself."""
    if (child := os.fork()) == 0:
        status = _SURVIVED
        try:
            signal.raise_signal(number)
            status = _HANDLED if handled else _SURVIVED
        except KeyboardInterrupt:
            status = _INTERRUPTED
        finally:
            os._exit(status)
    fate = _FATES.get(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), "ends it")
    return f"{number.name}: {fate}"


def _signals_of_a_command() -> str:
    status = subprocess.run(["cat", "/proc/self/status"], capture_output=True, text=True).stdout
    lines = [line for line in status.splitlines() if line.startswith(("SigBlk", "SigIgn"))]
    return " ".join(" ".join(lines).split())


def _worker_id() -> int:
    info = get_worker_info()
    return info.id if info else 0


class Source:
    """What map-style datasets and streams have in common."""

    def __init__(self, program: Program, journal: Journal, loader: Callable[..., Any]) -> None:
        nests = any(item.kind == "nested-loader" for item in program.sample.walk())
        self.program = program
        self.journal = journal
        self.maker = Maker(program.sample, loader if nests else None)
        self._fetched = 0

    def init_worker(self, worker_id: int) -> None:
        if self.program.seeds_workers:
            np.random.seed(torch.initial_seed() % 2**32)
            random.seed(worker_id)
        if self.program.error != "none" and self.program.error_in == "init":
            raise errors.make(self.program.error)

    def fetch(self, index: int) -> Any:
        program = self.program
        self._fetched += 1
        self.journal.note("fetched", f"{index} by {_worker_id()}")
        self._follow_habit(index)
        if program.error != "none" and (program.error_in, program.error_at) == ("sample", index):
            raise errors.make(program.error)
        return self.maker.make(index)

    def _follow_habit(self, index: int) -> None:
        habit, journal = self.program.habit, self.journal
        # The one sample that is fetched however soon the loop is left.
        is_first = self._fetched == 1 and _worker_id() == 0
        if habit == "worker-info" and self._fetched == 1:
            journal.note("worker state", self._worker_state())
        elif habit == "forks" and is_first:
            numbers = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP)
            journal.note("child's signals", ", ".join(map(_fate_of_a_fork, numbers)))
        elif habit == "runs-command" and is_first:
            journal.note("child's signals", _signals_of_a_command())
        elif habit == "writes-files":
            with journal.doing("writing a file"):
                journal.path.with_name(f"{index}.cache").write_bytes(bytes(1000 + index))
        elif habit == "naps" and self._fetched == (self.program.batch_size or 1) + 1:
            with journal.doing(NAP):
                time.sleep(_NAP_SECONDS)

    def _worker_state(self) -> str:
        info = get_worker_info()
        if info is None:
            return "no worker"
        dataset: object = info.dataset.dataset if isinstance(info.dataset, Subset) else info.dataset
        return (
            f"id={info.id} num_workers={info.num_workers} seed={info.seed} "
            f"initial_seed={torch.initial_seed()} own_dataset={dataset is self} "
            f"grad={torch.is_grad_enabled()} default_dtype={torch.get_default_dtype()}"
        )

    def share(self) -> range:
        """The indices that this worker streams."""
        info = get_worker_info()
        if info is None or self.program.source == "unsharded":
            return range(self.program.samples)
        return range(info.id, self.program.samples, info.num_workers)


class Mapped(Source, Dataset[Any]):
    def __len__(self) -> int:
        return self.program.samples

    def __getitem__(self, index: int) -> Any:
        return self.fetch(index)


class Bulk(Mapped):
    def __getitems__(self, indices: list[int]) -> list[Any]:
        return [self.fetch(index) for index in reversed(indices)]  # so that its use shows


class Generated(Source, IterableDataset[Any]):
    def __iter__(self) -> Iterator[Any]:
        with self.journal.doing("a generator's finally"):
            for index in self.share():
                yield self.fetch(index)


class _Cursor:
    """Unlike a generator, it can go on after an error."""

    def __init__(self, source: Source) -> None:
        self._fetch, self._journal = source.fetch, source.journal
        self._indices = iter(source.share())
        self._journal.note("began", "an iterator's __del__")

    def __iter__(self) -> "_Cursor":
        return self

    def __next__(self) -> Any:
        return self._fetch(next(self._indices))

    def __del__(self) -> None:
        self._journal.note("ended", "an iterator's __del__")


class Iterated(Source, IterableDataset[Any]):
    def __iter__(self) -> Iterator[Any]:
        return _Cursor(self)

    def __len__(self) -> int:
        return self.program.samples


def build(program: Program, journal: Journal, loader: Callable[..., Any]) -> Source:
    kinds = {"bulk": Bulk, "generator": Generated, "unsharded": Generated, "iterator": Iterated}
    return kinds.get(program.source, Mapped)(program, journal, loader)
