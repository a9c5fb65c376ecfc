"""Habits that put awkward arrays into a batch."""

import pickle
from typing import Any

import numpy
import torch

from loaderproof.harness.probe.habits.base import Habit, Setting

SIDE = 128  # a square of it holds 64 KiB, since loaders send small arrays by another route


def square_of(number: int) -> Any:
    return numpy.arange(SIDE * SIDE, dtype=numpy.int32).reshape(SIDE, SIDE) + number


def rows_of(number: int) -> list[torch.Tensor]:
    """Two tensors that stack to ``square_of(number)``, but for its shape."""
    return list(torch.from_numpy(square_of(number)).view(2, -1))


def first_of(batch: Any) -> int:
    return int(batch["index"][0])


def holds_square(value: Any, number: int) -> bool:
    return numpy.array_equal(numpy.asarray(value).ravel(), square_of(number).ravel())


class Stacking(Habit):
    """Adds tensors that ``default_collate`` has stacked: the squares from ``first`` on."""

    def stack(self, first: int) -> list[Any]:
        raise NotImplementedError

    def add_to_batch(self, first: int) -> Any:
        return self.stack(first)

    def wrong_values(self, batch: Any) -> str:
        for field, value in enumerate(batch[self.name]):
            if not holds_square(value, first_of(batch) + field):
                return f"field {field} does not hold what was collated"
        return ""


class SharedBatch(Stacking):
    """Moves what it has collated to shared memory, and keeps the last one."""

    name = "shared-batch"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.latest: Any = None
        torch.set_num_threads(1)  # or the move, if made in the trainer, would start threads

    def stack(self, first: int) -> list[Any]:
        shared = self.latest = torch.utils.data.default_collate(rows_of(first)).share_memory_()
        return [shared, torch.utils.data.default_collate(rows_of(first + 1))]

    def close(self) -> None:
        self.latest = None


class AliasedArrays(Habit):
    """Gives one array as both input and target, and overlapping windows of a large table."""

    name = "aliased-arrays"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.table = numpy.arange(8 * SIDE * SIDE, dtype=numpy.int32)

    def add_to_batch(self, first: int) -> Any:
        image, table = square_of(first), torch.from_numpy(self.table)
        return {
            "travels": not self.is_in_trainer(),
            "input": torch.from_numpy(image),
            "target": torch.from_numpy(image),
            "windows": [table[start : start + SIDE * SIDE] for start in (first % 99, 100)],
        }

    def wrong_values(self, batch: Any) -> str:
        part, first = batch[self.name], first_of(batch)
        arrays = (part["input"], part["target"], *part["windows"])
        if not all(map(holds_square, arrays, (first, first, first % 99, 100))):
            return "an array that overlapped another does not hold what it did"
        if not part["travels"]:  # then they are still one array, under torch too
            return ""
        part["input"] += 1
        return "" if holds_square(part["target"], first) else "the target changed with the input"


class OddLayouts(Habit):
    """Gives NumPy arrays that are transposed, reversed, broadcast or big-endian."""

    name = "odd-layouts"

    def arrays(self, first: int) -> dict[str, Any]:
        square = square_of(first)
        return {
            "transposed": square.reshape(8, -1, SIDE).transpose(1, 0, 2),
            "Fortran-ordered": square.T,
            "reversed": square[::-1],
            "broadcast": numpy.broadcast_to(square[0], square.shape),
            "big-endian": square.astype(">i4"),
        }

    def add_to_batch(self, first: int) -> Any:
        return not self.is_in_trainer(), self.arrays(first)

    def wrong_values(self, batch: Any) -> str:
        for kind, array in self.arrays(first_of(batch)).items():
            if not numpy.array_equal(batch[self.name][1][kind], array):
                return f"a {kind} array has other values"
        return ""

    def wrong_layout(self, batch: Any) -> str:
        def layout(array: Any) -> str:
            access = "writable" if array.flags.writeable else "read-only"
            return f"{array.dtype.str}, strides {array.strides}, {access}"

        travels, arrived = batch[self.name]
        if travels:
            # torch's loader sends arrays by pickle, with the default protocol.
            for kind, array in pickle.loads(pickle.dumps(self.arrays(first_of(batch)))).items():
                if (ours := layout(arrived[kind])) != (theirs := layout(array)):
                    return f"a {kind} array arrives as {ours}; under torch, as {theirs}"
        return ""
