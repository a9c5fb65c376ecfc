"""Turns values into JSON and back, and gives them a checksum that is the same in every process.

Both are part of the stored format. Nothing is unpickled: a value of another type is set aside as
it is, so that whoever reads the checkpoint decides whether to trust it.
"""

import base64
import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import xxhash

_TAG = "$"
_SCALARS = {int, float, str, bool, type(None)}
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


def _is_dense(value: Any) -> bool:
    if type(value) is not torch.Tensor or value.is_nested or value.is_quantized:
        return False
    return value.layout == torch.strided and value.device.type == "cpu"


def _is_array(value: Any) -> bool:
    is_numpy = type(value) is np.ndarray or isinstance(value, np.generic)
    return is_numpy and value.dtype.kind in "biufc"


def _bytes_of(tensor: torch.Tensor) -> bytes:
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
    return flat.copy_(tensor.detach().reshape(-1)).view(torch.uint8).numpy().tobytes()


def _encode(value: Any, aside: list[Any]) -> Any:
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is list:
        is_flat = _SCALARS.issuperset(map(type, value))
        return value if is_flat else [_encode(item, aside) for item in value]
    if kind is dict and _TAG not in value and {str}.issuperset(map(type, value)):
        return {key: _encode(item, aside) for key, item in value.items()}
    parts: list[Any]
    if kind is dict:
        parts = ["dict", [list(pair) for pair in value.items()]]
    elif kind in _COLLECTIONS.values():
        parts = [kind.__name__, list(value)]
    elif kind is bytes:
        parts = ["bytes", base64.b64encode(value).decode()]
    elif _is_dense(value):
        dtype = str(value.dtype).removeprefix("torch.")
        parts = ["tensor", dtype, list(value.shape), _bytes_of(value)]
    elif _is_array(value):
        shape = list(value.shape) if kind is np.ndarray else None
        parts = ["numpy", value.dtype.str, shape, value.tobytes()]
    else:
        parts = ["aside", len(aside)]
        aside.append(value)
    return {_TAG: _encode(parts, aside)}


def _decode(entries: dict[str, Any], aside: list[Any]) -> Any:
    match entries.get(_TAG):
        case None:
            return entries
        case ["dict", pairs]:
            return dict(pairs)
        case ["bytes", text]:
            return base64.b64decode(text)
        case ["tensor", name, shape, data]:
            dtype = getattr(torch, name)
            if not data:
                return torch.empty(shape, dtype=dtype, device="cpu")
            return torch.frombuffer(bytearray(data), dtype=dtype).reshape(shape)
        case ["numpy", dtype, shape, data]:
            array = np.frombuffer(data, dtype).copy()
            return array[0] if shape is None else array.reshape(shape)
        case ["aside", position]:
            return aside[position]
        case [name, items]:
            return _COLLECTIONS[name](items)
    raise ValueError(f"unknown value {entries}")


def dumps(value: Any) -> tuple[str, list[Any]]:
    """The text, and the values that were set aside."""
    aside: list[Any] = []
    return json.dumps(_encode(value, aside), separators=(",", ":")), aside


def loads(text: str, aside: list[Any]) -> Any:
    return json.loads(text, object_hook=lambda entries: _decode(entries, aside))


def digest(value: Any) -> int:
    """Of the numbers, text and arrays in it. Objects of other types don't count."""
    total = xxhash.xxh3_64()

    def add(value: Any) -> None:
        if type(value) in _SCALARS or type(value) is bytes:
            total.update(ascii(value).encode())
        elif _is_dense(value):
            total.update(_bytes_of(value))
        elif _is_array(value):
            total.update(value.tobytes())
        elif isinstance(value, Mapping):  # whose order may have come from a set
            add(sorted(map(digest, value.items())))
        elif isinstance(value, list | tuple):
            for item in value:
                add(item)
        elif dataclasses.is_dataclass(value):
            add([getattr(value, field.name, None) for field in dataclasses.fields(value)])

    add(value)
    return total.intdigest()
