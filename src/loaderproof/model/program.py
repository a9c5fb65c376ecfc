"""A small training program as plain data, which ``diff`` runs under torch's loader and another.

``harness/probe/diff`` gives each word its meaning. Every field's default is its plainest value.
"""

from __future__ import annotations  # Python 3.10 can't resolve a quoted name inside a tuple

import dataclasses
from collections.abc import Iterator
from typing import Any, Literal, get_args

from loaderproof.model.workload import StartMethod

TensorKind = Literal[
    "tensor", "empty", "0-d", "ragged", "mixed-dtypes", "transposed", "expanded", "sliced",
    "column", "windows", "channels-last", "conj", "neg", "sparse-coo", "sparse-csr", "quantized",
    "nested-tensor", "meta", "requires-grad", "parameter", "with-attribute", "tensor-subclass",
    "shared-in-worker", "from-numpy", "storage", "overlapping", "halves", "interleaved",
    "reinterpreted", "two-storages", "array-and-tensor", "nested-loader",
]  # fmt: skip
ArrayKind = Literal[
    "array", "array-empty", "array-0-d", "array-transposed", "fortran", "broadcast", "reversed",
    "array-sliced", "big-endian", "read-only", "unaligned", "structured", "objects", "strings",
    "dates", "masked", "array-subclass", "array-views", "numpy-scalar",
]  # fmt: skip
# Memory that the dataset keeps, and gives out more than once.
LastingKind = Literal["constant", "table-row", "shared-before-fork", "array-row", "scratch"]
PlainKind = Literal[
    "int", "huge-int", "float", "bool", "mixed-numbers", "str", "bytes", "bytearray", "none",
    "draws",
]  # fmt: skip
ContainerKind = Literal[
    "list", "tuple", "dict", "int-keys", "ordered-dict", "default-dict", "user-dict",
    "dict-subclass", "list-subclass", "namedtuple", "deque", "dataclass", "cycle", "twice",
]  # fmt: skip
ItemKind = Literal[TensorKind, ArrayKind, LastingKind, PlainKind, ContainerKind]
# torch can hold these, but can't convert to them or stack them in a worker.
OpaqueDtype = Literal[
    "float4_e2m1fn_x2", "bits1x8", "bits2x4", "bits4x2", "bits8", "bits16", "int1", "int2", "int3",
    "int4", "int5", "int6", "int7", "uint1", "uint2", "uint3", "uint4", "uint5", "uint6", "uint7",
]  # fmt: skip
Dtype = Literal[
    "float32", "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8",
    "uint16", "uint32", "uint64", "bool", "complex32", "complex64", "complex128", "float8_e4m3fn",
    "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu", OpaqueDtype,
]  # fmt: skip

Source = Literal["map", "bulk", "subset", "generator", "iterator", "unsharded"]
Order = Literal["sequential", "shuffle", "own-generator", "weighted", "listed", "batch-sampler"]
Collate = Literal[
    "default", "as-is", "wrapped", "in-place", "views", "shares", "counts", "threads", "keeps",
    "resends", "reuses",
]  # fmt: skip
ErrorKind = Literal[
    "none", "value", "key", "os", "unicode", "two-arguments", "unpicklable", "cycle", "chained",
    "holds-tensor", "huge", "stop-iteration",
]  # fmt: skip
Habit = Literal["none", "worker-info", "forks", "runs-command", "writes-files", "naps"]
Handling = Literal["reads", "changes", "resizes", "shares", "forks"]
Mode = Literal["plain", "no-grad", "inference", "float64", "handles-signals"]

_MAX_ITEM_BYTES = 1 << 20
_RANGES = {
    "samples": (0, 64),
    "workers": (0, 8),
    "batch_size": (1, 64),
    "prefetch": (1, 8),
    "epochs": (1, 8),
    "break_after": (0, 64),
    "error_at": (0, 64),
    "seed": (0, 2**32 - 1),
}


@dataclasses.dataclass(frozen=True)
class Item:
    """A sample, or a part of one."""

    kind: ItemKind = "tensor"
    dtype: Dtype = "float32"
    size: int = 128  # in bytes, before any slicing
    items: tuple[Item, ...] = ()  # of a container

    def __post_init__(self) -> None:
        if not 128 <= self.size <= _MAX_ITEM_BYTES:
            raise ValueError(f"size must be from 128 to {_MAX_ITEM_BYTES}, not {self.size}")

    @property
    def is_opaque(self) -> bool:
        return self.dtype in get_args(OpaqueDtype)

    def walk(self) -> Iterator[Item]:
        yield self
        for item in self.items:
            yield from item.walk()

    def __str__(self) -> str:
        details = [self.dtype] if self.dtype != Item.dtype else []
        words = [
            *details,
            *([f"{self.size} bytes"] if self.size != Item.size else []),
            *map(str, self.items),
        ]
        return self.kind + (f"({', '.join(words)})" if words else "")


@dataclasses.dataclass(frozen=True)
class Program:
    # The dataset:
    sample: Item = Item()
    source: Source = "map"
    samples: int = 4
    habit: Habit = "none"
    error: ErrorKind = "none"
    error_in: Literal["sample", "collate", "init"] = "sample"
    error_at: int = 0  # the sample's index, or how many batches the worker has collated

    # The loader:
    workers: int = 1
    batch_size: int | None = 2
    order: Order = "sequential"
    drop_last: bool = False
    collate: Collate = "default"
    persistent: bool = False
    prefetch: int | None = None
    seeds_workers: bool = False  # in worker_init_fn
    start_method: StartMethod = "fork"

    # The trainer:
    seed: int = 0
    mode: Mode = "plain"
    epochs: int = 1
    break_after: int | None = None  # batches of the first epoch
    handling: Handling = "reads"  # what it does with each batch
    keeps: bool = False  # all batches, and looks at them again when the loader is gone

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise ValueError(f"{name} must be from {least} to {most}, not {value}")

    @property
    def is_stream(self) -> bool:
        return self.source in ("generator", "iterator", "unsharded")

    def unusual(self) -> dict[str, Any]:
        """The fields that differ from the plainest program's."""
        return {
            name: value for name, value in vars(self).items() if value != getattr(Program, name)
        }

    def __str__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in self.unusual().items())
        return f"the plain program with {fields}" if fields else "the plain program"
