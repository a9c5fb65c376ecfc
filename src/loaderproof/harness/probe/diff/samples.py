"""Makes the objects that an ``Item`` describes. Each holds other values than its neighbours."""

import collections
import dataclasses
import multiprocessing
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from loaderproof.model.program import Item

# The keys of a dict that holds a tensor which torch may garble, and a safe copy of its values.
SENT, MEANT = "sent", "meant"
_TABLE_ROWS = 8
_INNER_BATCHES = 8


class Pair(NamedTuple):
    first: Any
    rest: Any


@dataclasses.dataclass
class Box:
    content: Any
    owner: Any = None


class Fields(dict[str, Any]):
    pass


class Row(list[Any]):
    pass


class Image(torch.Tensor):
    pass


class Grid(np.ndarray[Any, Any]):
    pass


def _numbers(count: int, salt: int) -> Any:
    """In three dimensions. They fit every dtype, and repeat with a period that no shape has."""
    period = (np.arange(101, dtype=np.uint8) + salt % 101) % 101
    period[0] = salt // 101 % 101
    return np.tile(period, count // 101 + 1)[:count].reshape(-1, 2, 4)


def _tensor(item: Item, salt: int) -> torch.Tensor:
    dtype = getattr(torch, item.dtype, torch.uint8)  # an older torch lacks a few
    count = item.size // 128 * 128
    if item.is_opaque:
        raw = torch.from_numpy(_numbers(count, salt)).clone()
        return raw.view(-1).view(dtype).view(-1, 2, 4)
    return torch.from_numpy(_numbers(count // dtype.itemsize, salt)).to(dtype, copy=True)


def _floats(item: Item, salt: int) -> torch.Tensor:
    return _tensor(Item(size=item.size), salt)


def _array(item: Item, salt: int) -> Any:
    dtype = np.dtype(item.dtype if item.dtype in np.sctypeDict else "float32")
    return _numbers(item.size // 128 * 128 // dtype.itemsize, salt).astype(dtype)


def _with_copy(tensor: torch.Tensor) -> dict[str, torch.Tensor]:
    return {SENT: tensor, MEANT: tensor.clone()}


def _conjugate(item: Item, salt: int) -> torch.Tensor:
    return torch.complex(_floats(item, salt), _floats(item, salt + 1)).conj()


def _with_attribute(tensor: torch.Tensor) -> torch.Tensor:
    vars(tensor)["origin"] = "camera 2"
    return tensor


def _read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array


def _unaligned(array: Any) -> Any:
    shifted = np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1)
    return shifted.reshape(array.shape)


def _structured(array: Any) -> Any:
    records = np.zeros(len(array), [("id", "u1"), ("box", array.dtype, (2, 4))])
    records["box"] = array
    return records


_OF_A_TENSOR: dict[str, Callable[[Any], Any]] = {
    "tensor": lambda t: t,
    "empty": lambda t: t[:0],
    "0-d": lambda t: t[0, 0, 1],
    "transposed": lambda t: t.permute(2, 0, 1),
    "expanded": lambda t: t[:, :1].expand(-1, 3, -1),
    "sliced": lambda t: t.view(-1)[3 : 4 + t.numel() // 5],
    "column": lambda t: t[::2, 1, 2],
    "windows": lambda t: t.view(-1).unfold(0, 4, 2),
    "channels-last": lambda t: t.unsqueeze(0).permute(0, 3, 1, 2),
    "meta": lambda t: Box(torch.empty(t.shape, device="meta")),  # stacking takes a slow import
    "with-attribute": _with_attribute,
    "tensor-subclass": lambda t: _with_attribute(t.as_subclass(Image)),
    "shared-in-worker": lambda t: t.share_memory_(),
    "storage": lambda t: [t.untyped_storage(), t],
    "overlapping": lambda t: [t.view(-1)[1:6], t.view(-1)[4:], t.view(-1)[:2]],
    "halves": lambda t: list(t.view(-1).chunk(2)),
    "interleaved": lambda t: [t[..., ::2], t[..., 1::2]],
    "reinterpreted": lambda t: [t.view(-1).view(torch.uint8)[3:21], t.view(-1)[1:5]],
}
_OF_FLOATS: dict[str, Callable[[Any], Any]] = {
    "sparse-coo": lambda t: t.to_sparse(),
    "sparse-csr": lambda t: t.view(-1, 8).to_sparse_csr(),
    "quantized": lambda t: torch.quantize_per_tensor(t, 0.5, 3, torch.quint8),
    "nested-tensor": lambda t: torch.nested.nested_tensor([t.view(-1), t.view(-1)[:3]]),
    "requires-grad": lambda t: t.requires_grad_(),
    "parameter": torch.nn.Parameter,
}
_OF_AN_ARRAY: dict[str, Callable[[Any], Any]] = {
    "array": lambda a: a,
    "array-empty": lambda a: a[:0],
    "array-0-d": lambda a: a[0, 0, 1, ...],
    "array-transposed": lambda a: a.transpose(2, 0, 1),
    "fortran": np.asfortranarray,
    "broadcast": lambda a: np.broadcast_to(a[:, :1], (len(a), 3, 4)),
    "reversed": lambda a: a[::-1, :, ::-1],
    "array-sliced": lambda a: a[:, :, ::2],
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "read-only": _read_only,
    "unaligned": _unaligned,
    "structured": _structured,
    "objects": lambda a: np.array([a[0], "text", None], dtype=object),
    "strings": lambda a: a[:64].astype("U3"),
    "dates": lambda a: a.real.astype(np.int64).view("datetime64[s]"),
    "masked": lambda a: np.ma.masked_array(a, a.real > 50, fill_value=1),
    "array-subclass": lambda a: a.view(Grid),
    "array-views": lambda a: [a, a.reshape(-1)[2:], a.T],
    "numpy-scalar": lambda a: a[0, 0, 1],
    "from-numpy": torch.from_numpy,
    "two-storages": lambda a: [torch.from_numpy(a), torch.from_numpy(a)],
    "array-and-tensor": lambda a: [a, torch.from_numpy(a)],
    "bytes": lambda a: a.tobytes(),
    "bytearray": lambda a: Box(bytearray(a.tobytes())),  # or each byte would become a tensor
}
_OF_A_NUMBER: dict[str, Callable[[int], Any]] = {
    "int": lambda n: n - 5,
    "huge-int": lambda n: 2**63 - 3 + n,
    "float": lambda n: [n / 3, float("nan"), -0.0][n % 3],
    "bool": lambda n: n % 2 == 0,
    "mixed-numbers": lambda n: [n, n + 0.5, True][n % 3],
    "str": lambda n: f"é{n}\0",
    "none": lambda n: None,
    "draws": lambda n: [random.random(), np.random.random(), torch.rand(2)],
}


def _named(parts: list[Any]) -> dict[str, Any]:
    return {f"field{n}": part for n, part in enumerate(parts)}


def _cycle(parts: list[Any]) -> Box:
    box = Box(parts)
    box.owner = Box([box])
    return box


_OF_PARTS: dict[str, Callable[[list[Any]], Any]] = {
    "list": list,
    "tuple": tuple,
    "dict": _named,
    "int-keys": lambda parts: dict(enumerate(parts)),
    "ordered-dict": lambda parts: collections.OrderedDict(reversed(_named(parts).items())),
    "default-dict": lambda parts: collections.defaultdict(list, _named(parts)),
    "user-dict": lambda parts: collections.UserDict(_named(parts)),
    "dict-subclass": lambda parts: Fields(_named(parts)),
    "list-subclass": Row,
    "namedtuple": lambda parts: Pair(parts[0] if parts else 0, parts[1:]),
    "deque": collections.deque,
    "dataclass": Box,
    "cycle": _cycle,
    "twice": lambda parts: [*parts, *parts],
}


class Maker:
    """Makes one dataset's samples, and holds the memory that they reuse."""

    def __init__(self, sample: Item, loader: Callable[..., Any] | None) -> None:
        """``loader`` is for a sample that runs one of its own."""
        self._sample = sample
        self._loader = loader
        self._made = 0
        self.lasting: dict[Item, Any] = {}
        for item in sample.walk():
            rows = dataclasses.replace(item, size=min(item.size * _TABLE_ROWS, 1 << 20))
            if item.kind == "constant":
                self.lasting[item] = _tensor(item, 7)
            elif item.kind == "scratch":
                self.lasting[item] = _array(item, 7)
            elif item.kind == "array-row":
                self.lasting[item] = _array(rows, 7).reshape(_TABLE_ROWS, -1)
            elif item.kind in ("table-row", "shared-before-fork"):
                table = self.lasting[item] = _tensor(rows, 7).view(_TABLE_ROWS, -1)
                if item.kind == "shared-before-fork":
                    table.share_memory_()

    def make(self, index: int) -> Any:
        self._made += 1
        return self._make(self._sample, index, index * 13)

    def _make(self, item: Item, index: int, salt: int) -> Any:
        kind = item.kind
        if kind in _OF_PARTS:
            parts = [self._make(part, index, salt * 3 + n + 1) for n, part in enumerate(item.items)]
            return _OF_PARTS[kind](parts)
        if kind in _OF_A_NUMBER:
            return _OF_A_NUMBER[kind](index)
        for table, base in ((_OF_A_TENSOR, _tensor), (_OF_FLOATS, _floats), (_OF_AN_ARRAY, _array)):
            if kind in table:
                return table[kind](base(item, salt))
        match kind:
            case "ragged":
                return _tensor(item, salt).view(-1)[index % 3 :]
            case "mixed-dtypes":
                return _floats(item, salt).to(
                    [torch.float32, torch.int16, torch.float64][index % 3]
                )
            case "conj":
                return _with_copy(_conjugate(item, salt))
            case "neg":
                return _with_copy(_conjugate(item, salt).imag)
            case "nested-loader":
                return self._load(item, salt)
            case "constant":
                return self.lasting[item]
            case "scratch":
                self.lasting[item][...] = _array(item, salt)
                return self.lasting[item]
        return self.lasting[item][index % _TABLE_ROWS]

    def _load(self, item: Item, salt: int) -> torch.Tensor:
        """The inner loader has workers once, when the outer one has already sent a few batches."""
        assert self._loader is not None
        multiprocessing.current_process().daemon = False  # or torch's may have no workers
        frames = [_floats(item, salt + n) for n in range(_INNER_BATCHES)]
        batches = list(self._loader(frames, num_workers=2 if self._made == 3 else 0))
        return torch.stack([batch.view(-1)[:32] for batch in batches])
