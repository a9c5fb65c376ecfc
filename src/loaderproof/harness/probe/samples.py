"""A dataset whose every byte can be checked, and in which faults can be triggered."""

import os
import pkgutil
import random
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.random  # now, or a sweep would spend a hundred points on its lazy import
import torch

from loaderproof import faults, model
from loaderproof.harness.probe import lines, quick_import
from loaderproof.harness.probe.digest import digest_of
from loaderproof.harness.probe.habits import Habits
from loaderproof.harness.probe.link import Link
from loaderproof.model import events
from loaderproof.model.workload import Workload

quick_import.end()

_MANY = 50
_TORCHS_WORKER = "torch.utils.data._utils.worker"
_OWN_FOLDERS = tuple(
    os.path.dirname(path) + os.sep for path in (__file__, faults.__file__, model.__file__)
)


def _pattern(index: int, size: int) -> "np.ndarray[Any, Any]":
    return np.arange(size // 4, dtype=np.int32) + np.int32(index * 1_000_003 % 2**30)


def line_sweep(workload: Workload, link: Link) -> lines.LineSweep:
    habits = f"{_OWN_FOLDERS[0]}habits{os.sep}" if workload.dataset.habits else ""
    own = lines.OwnCode(_OWN_FOLDERS, ("_epoch", "let_go"), habits)
    pinpoint = link.spec.trial.schedule.pinpoint if link.spec.trial.schedule else None
    return lines.LineSweep(pinpoint, own, link.tell, link.spec.lines_file)


class Samples:
    def __init__(self, workload: Workload, link: Link, habits: Habits, *, faulty: bool) -> None:
        self.habits = habits
        self._workload = workload
        self._link = link
        self._faulty = faulty
        self._known_pid = self._trainer = os.getpid()
        self._theirs = (
            pkgutil.resolve_name(workload.dataset.factory)() if workload.dataset.factory else None
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._faulty and os.getpid() != self._trainer and not sys.gettrace():
            line_sweep(self._workload, self._link).join()

    def __len__(self) -> int:
        return self._workload.samples

    def _introduce(self, worker_id: int | None = None) -> None:
        if self._known_pid != os.getpid():
            self._known_pid = os.getpid()
            callers = (
                frame.f_globals.get("__name__")
                for frame, _ in traceback.walk_stack(sys._getframe())
            )
            # Such a loader as Grain's has no ids, and its adapter passes 0.
            number = worker_id if torch.utils.data.get_worker_info() else None
            self._link.tell(events.WorkerStarted(number, _TORCHS_WORKER in callers))

    def init_worker(self, worker_id: int) -> None:
        self._introduce(worker_id)
        if self._workload.dataset.workers_ignore_term and os.getpid() != self._trainer:
            signal.signal(signal.SIGTERM, lambda *_: None)
        if self._faulty:
            self._link.reach("init")

    def __getitem__(self, index: int) -> dict[str, Any]:
        self._introduce()
        workload = self._workload
        sample: dict[str, Any] = {"index": index, "tag": "sample"}
        if workload.dataset.random:
            sample["draws"] = [random.random(), float(np.random.randn()), torch.rand(1).item()]
        if self._theirs is not None:
            sample["theirs"] = self._theirs[index % len(self._theirs)]
        if self._faulty:
            with self.habits.around_sample(index, sample):
                self._link.reach("sample", index, sample)
                if workload.dataset.sample_seconds:
                    time.sleep(workload.dataset.sample_seconds)
        content = _pattern(index, workload.dataset.sample_bytes)
        if workload.dataset.payload == "bytes":
            sample["data"] = content.tobytes()
        elif workload.dataset.payload == "many-tensors":
            sample["data"] = [torch.tensor(part) for part in np.array_split(content, _MANY)]
        else:
            sample["data"] = torch.from_numpy(content)
        return sample


class Dealt(torch.utils.data.IterableDataset[Any]):
    def __init__(self, samples: Samples, batch_size: int) -> None:
        self._samples = samples
        self._batch_size = batch_size

    def __iter__(self) -> Iterator[Any]:
        me = torch.utils.data.get_worker_info()
        with self._samples.habits.around_stream():
            for index in range(len(self._samples)):
                if me is None or index // self._batch_size % me.num_workers == me.id:
                    yield self._samples[index]


def collate_by_hand(samples: list[dict[str, Any]]) -> dict[str, Any]:
    """Builds a tensor in ordinary memory, as a padding collate does; for bytes, none at all."""
    batch = {key: [sample[key] for sample in samples] for key in samples[0]}
    data = batch["data"]
    if isinstance(data[0], list):
        return {**batch, "data": [torch.stack(part) for part in zip(*data, strict=True)]}
    return batch if isinstance(data[0], bytes) else {**batch, "data": torch.stack(data)}


def indices_of(batch: Any) -> list[int]:
    return [int(index) for index in batch["index"]]


def digest_draws(batch: Any) -> str:
    unpredictable = [batch[key] for key in ("draws", "theirs", "drawn") if key in batch]
    return digest_of(unpredictable) if unpredictable else ""


def damaged(indices: list[int], data: Any, workload: Workload) -> list[int]:
    """The indices whose row of ``data`` is not what the dataset made."""
    if workload.dataset.payload == "many-tensors":
        data = np.concatenate([np.asarray(part) for part in data], axis=1)
    elif workload.dataset.payload == "tensor":
        data = np.asarray(data)
    if len(data) != len(indices):
        return indices
    return [
        index
        for index, row in zip(indices, data, strict=True)
        if bytes(row) != _pattern(index, workload.dataset.sample_bytes).tobytes()
    ]
