"""The datasets. Each goes round a table in memory, so that no reading runs out of samples."""

import dataclasses
import io
import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, default_collate, get_worker_info

# Makes an array into what the dataset holds: a tensor, or for loaders that expect NumPy, itself.
Convert = Callable[[Any], Any]

_TOKEN_FIELDS = ("input_ids", "attention_mask", "token_type_ids", "labels")


def _generator() -> np.random.Generator:
    return np.random.default_rng(0)


class Table(Dataset[Any]):
    length = 10**8

    def __len__(self) -> int:
        return self.length


class Rows(Table):
    """Floats and a label."""

    def __init__(self, shape: tuple[int, ...], convert: Convert) -> None:
        self._count = shape[0]
        self._rows = convert(_generator().random(shape, dtype=np.float32))

    def __getitem__(self, index: int) -> Any:
        return self._rows[index % self._count], index % 10


class Noisy(Rows):
    """Draws from all three global generators, whose states then travel with every batch."""

    def __getitem__(self, index: int) -> Any:
        row, label = super().__getitem__(index)
        return row * random.random() + np.random.randn() + torch.randn(row.shape), label


class SlicedTokens(Table):
    """Slicing takes most of the time here."""

    def __init__(self, convert: Convert) -> None:
        tables = _generator().integers(30_000, size=(len(_TOKEN_FIELDS), 4096, 512))
        self._fields = list(zip(_TOKEN_FIELDS, map(convert, tables), strict=True))

    def __getitem__(self, index: int) -> Any:
        return {name: table[index % 4096] for name, table in self._fields}


class Tokens(SlicedTokens):
    """A list of samples that were tokenised beforehand."""

    def __init__(self, convert: Convert) -> None:
        super().__init__(convert)
        self._samples = list(map(super().__getitem__, range(4096)))

    def __getitem__(self, index: int) -> Any:
        return self._samples[index % 4096]


class Ragged(Table):
    """Sequences whose lengths change slowly from 20 to 2,000, as with a bucketing sampler."""

    def __init__(self, convert: Convert) -> None:
        generator = _generator()
        lengths = np.geomspace(20, 2000, 4096) * generator.uniform(0.5, 1, 4096)
        self._rows = [convert(generator.integers(30_000, size=int(n))) for n in lengths]

    def __getitem__(self, index: int) -> Any:
        return self._rows[index % 4096]


class Sentences(Table):
    def __init__(self, _: Convert) -> None:
        words = _generator().integers(10**5, size=(4096, 40))
        self._texts = [" ".join(map(str, row)) for row in words]

    def __getitem__(self, index: int) -> Any:
        return self._texts[index % 4096]


def decode(file: bytes) -> Any:
    from PIL import Image

    pixels = np.asarray(Image.open(io.BytesIO(file)).resize((224, 224), Image.Resampling.BILINEAR))
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1), dtype=np.float32)
    planes /= 255
    return planes


class Jpegs(Table):
    """Pictures of 500 x 375, decoded and resized to 3 x 224 x 224 floats."""

    def __init__(self, convert: Convert) -> None:
        from PIL import Image

        self._convert, self.files, generator = convert, [], _generator()
        for _ in range(32):
            coarse = Image.fromarray(generator.integers(256, size=(47, 63, 3), dtype=np.uint8))
            file = io.BytesIO()
            coarse.resize((500, 375), Image.Resampling.BICUBIC).save(file, "JPEG", quality=90)
            self.files.append(file.getvalue())

    def __getitem__(self, index: int) -> Any:
        return self._convert(decode(self.files[index % len(self.files)])), index % 10


class Streamed(IterableDataset[Any]):
    def __init__(self, table: Table) -> None:
        self._table = table

    def __iter__(self) -> Iterator[Any]:
        me = get_worker_info()
        indices = itertools.count(me.id, me.num_workers) if me else itertools.count()
        return map(self._table.__getitem__, indices)


def pad(rows: list[torch.Tensor]) -> Any:
    padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return padded, torch.tensor([len(row) for row in rows])


def stack_arrays(samples: list[Any]) -> Any:
    return [np.stack(field) for field in zip(*samples, strict=True)]


@dataclasses.dataclass(frozen=True)
class Workload:
    make: Callable[[Convert], Any]
    batch_size: int
    collate: Callable[[Any], Any] = default_collate

    def dataset(self) -> Any:
        return self.make(torch.from_numpy)


def _images(convert: Convert) -> Rows:
    return Rows((512, 3, 224, 224), convert)


def _tiny(convert: Convert) -> Rows:
    return Rows((4096, 16), convert)


WORKLOADS = {
    "images": Workload(_images, 64),
    "tokens": Workload(Tokens, 32),
    "tiny": Workload(_tiny, 8),
    "jpeg": Workload(Jpegs, 64),
    "sliced-tokens": Workload(SlicedTokens, 32),
    "ragged": Workload(Ragged, 32, pad),
    "numpy": Workload(lambda _: Rows((4096, 3, 32, 32), np.asarray), 64, stack_arrays),
    "strings": Workload(Sentences, 64),
    "iterable-tiny": Workload(lambda convert: Streamed(_tiny(convert)), 8),
    "iterable-images": Workload(lambda convert: Streamed(_images(convert)), 64),
    "random": Workload(lambda convert: Noisy((4096, 16), convert), 8),
}


def read_every_page(batch: Any) -> None:
    if isinstance(batch, torch.Tensor):
        batch = batch.numpy()
    if isinstance(batch, np.ndarray):
        batch.ravel()[:: 4096 // batch.itemsize].tobytes()
    elif not isinstance(batch, str):  # which unpickling has read
        for part in batch.values() if isinstance(batch, dict) else batch:
            read_every_page(part)
