"""A dataset whose every byte can be checked, and in which faults can be triggered."""

import ctypes
import os
import random
import signal
import time
import zlib
from typing import Any, NoReturn

import numpy as np
import torch

from loaderproof.harness.probe.link import Link
from loaderproof.model.workload import Workload

_MANY = 50


def _pattern(index: int, size: int) -> "np.ndarray[Any, Any]":
    return np.arange(size // 4, dtype=np.int32) + np.int32(index * 1_000_003 % 2**30)


class _Unpicklable(str):
    """A string, so that collation passes it on."""

    link: Link

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        self.link.emit("fault", "a sample refuses to be pickled")
        raise OSError("this sample can't be pickled")


class Samples:
    def __init__(self, workload: Workload, link: Link, *, faulty: bool) -> None:
        self._workload = workload
        self._link = link
        self._faulty = faulty
        self._known_pid = self._trainer = os.getpid()

    def __len__(self) -> int:
        return self._workload.samples

    def _introduce(self) -> None:
        if self._known_pid != os.getpid():
            self._known_pid = os.getpid()
            self._link.emit("worker")

    def init_worker(self, worker_id: int) -> None:
        self._introduce()
        if self._workload.workers_ignore_term and os.getpid() != self._trainer:
            signal.signal(signal.SIGTERM, lambda *_: None)
        if self._faulty:
            self._link.reach("init")

    def __getitem__(self, index: int) -> dict[str, Any]:
        self._introduce()
        workload = self._workload
        sample: dict[str, Any] = {"index": index, "tag": "sample"}
        if workload.random:
            sample["draws"] = [random.random(), float(np.random.randn()), torch.rand(1).item()]
        if self._faulty:
            self._misbehave(self._link.reach("sample", index), sample)
            if workload.sample_seconds:
                time.sleep(workload.sample_seconds)
        content = _pattern(index, workload.sample_bytes)
        if workload.payload == "bytes":
            sample["data"] = content.tobytes()
        elif workload.payload == "many-tensors":
            sample["data"] = [torch.tensor(part) for part in np.array_split(content, _MANY)]
        else:
            sample["data"] = torch.from_numpy(content)
        return sample

    def _misbehave(self, errand: str, sample: dict[str, Any]) -> None:
        if errand == "segfault":
            ctypes.string_at(0)
        elif errand == "exit":
            os._exit(3)
        elif errand == "raise":
            self._link.emit("fault", "a sample raises ValueError")
            raise ValueError("this sample is damaged")
        elif errand == "unpicklable":
            sample["tag"] = _Unpicklable()
            sample["tag"].link = self._link
        elif errand == "hog-gil":
            pause = ctypes.PyDLL(None).pause  # PyDLL keeps the GIL
            self._link.emit("fault", f"worker {os.getpid()} blocks while it holds the GIL")
            while True:
                pause()


def collate_by_hand(samples: list[dict[str, Any]]) -> dict[str, Any]:
    """Builds a tensor in ordinary memory, as a padding collate does; for bytes, none at all."""
    data = [sample["data"] for sample in samples]
    return {
        "index": [sample["index"] for sample in samples],
        "data": data if isinstance(data[0], bytes) else torch.stack(data),
    }


def indices_of(batch: Any) -> list[int]:
    return [int(index) for index in batch["index"]]


def digest_draws(batch: Any) -> str:
    draws = [np.asarray(column).tobytes() for column in batch.get("draws", ())]
    return f"{zlib.crc32(b''.join(draws)):08x}" if draws else ""


def damaged(indices: list[int], data: Any, workload: Workload) -> list[int]:
    """The indices whose row of ``data`` is not what the dataset made."""
    if workload.payload == "many-tensors":
        data = np.concatenate([np.asarray(part) for part in data], axis=1)
    elif workload.payload == "tensor":
        data = np.asarray(data)
    if len(data) != len(indices):
        return indices
    return [
        index
        for index, row in zip(indices, data, strict=True)
        if bytes(row) != _pattern(index, workload.sample_bytes).tobytes()
    ]
