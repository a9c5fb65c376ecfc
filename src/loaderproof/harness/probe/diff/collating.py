"""A program's own collate functions."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.utils.data import default_collate, default_convert

from loaderproof.harness.probe.diff import errors
from loaderproof.harness.probe.diff.samples import MEANT, SENT
from loaderproof.model.program import Program

_BUFFERS = 3
_THREADS = 4
_ELEMENTS = 8192  # two of these are 64 KiB


def _each_tensor(batch: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    if type(batch) is torch.Tensor and batch.layout is torch.strided and batch.is_cpu:
        is_odd = batch.is_nested or batch.is_quantized or batch.requires_grad or not batch.dim()
        return batch if is_odd else change(batch)
    if type(batch) is list:
        return [_each_tensor(part, change) for part in batch]
    if type(batch) is dict and SENT not in batch:
        return {key: _each_tensor(part, change) for key, part in batch.items()}
    return batch


def _filled(number: int) -> Any:
    return default_collate([torch.full((_ELEMENTS,), number + half) for half in (0.0, 0.5)])


def _give_way(*_: object) -> Any:
    """A trace function that lets another thread run after every line."""
    time.sleep(0)
    return _give_way


def _on_threads() -> list[torch.Tensor]:
    """Several collations at once. A few numbers from each show whether it holds its own data."""
    with ThreadPoolExecutor(_THREADS, initializer=sys.settrace, initargs=(_give_way,)) as pool:
        built = list(pool.map(_filled, range(2 * _THREADS)))
    return [torch.stack([tensor[:, -1] for tensor in built]), built[0], built[-1]]


class Collate:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._calls = 0
        self._kept: list[Any] = []

    def __call__(self, samples: Any) -> Any:
        program, number = self._program, self._calls
        self._calls += 1
        if program.error != "none" and (program.error_in, program.error_at) == ("collate", number):
            raise errors.make(program.error)
        if program.collate == "as-is":
            return samples
        batch = default_collate(samples) if program.batch_size else default_convert(samples)
        match program.collate:
            case "in-place":
                return _each_tensor(batch, lambda tensor: tensor.add_(tensor.flip(0)))
            case "views":
                return _each_tensor(batch, lambda tensor: [tensor[1:], tensor.transpose(0, -1)])
            case "shares":
                return _each_tensor(batch, lambda tensor: tensor.share_memory_())
            case "counts":
                return batch, number, torch.rand(1)
            case "threads":
                return batch, _on_threads() if number < 3 else None
            case "keeps":
                self._kept.append(_filled(number))
                return batch, self._kept[-1], [float(old[1, -1]) for old in self._kept]
            case "resends":
                self._kept = [*self._kept[-1:], batch]
                return list(self._kept)
            case "reuses":
                return batch, self._refill(number)
        return batch

    def _refill(self, number: int) -> dict[str, torch.Tensor]:
        """Under torch this overwrites a batch that the trainer may still hold."""
        if len(self._kept) < _BUFFERS:
            self._kept.append(_filled(number))
        buffer = self._kept[number % _BUFFERS].fill_(number)
        return {SENT: buffer, MEANT: buffer.clone()}
