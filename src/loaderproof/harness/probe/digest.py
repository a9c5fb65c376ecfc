"""A checksum of a batch of any shape, the same in every process and run."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

_MAX_DEPTH = 8
_ATOMS = (bool, int, float, complex, str, bytes, type(None))


def _pieces(value: Any, depth: int) -> Iterator[bytes]:
    if isinstance(value, _ATOMS):
        yield ascii(value).encode()
    elif isinstance(value, torch.Tensor):
        for part in value.unbind() if value.is_nested else [value]:
            dense = (part.dequantize() if part.is_quantized else part).detach().to_dense().cpu()
            flat = dense.resolve_conj().resolve_neg().flatten().clone().view(torch.uint8)
            yield f"{part.dtype}{tuple(part.shape)}".encode() + flat.numpy().tobytes()
    elif hasattr(value, "tobytes") and not getattr(getattr(value, "dtype", 0), "hasobject", 0):
        yield value.tobytes()  # an array, or a picture
    elif depth < _MAX_DEPTH:
        members: list[Any]
        if isinstance(value, Mapping):
            members = sorted(value.items(), key=lambda item: str(item[0]))
        elif isinstance(value, list | tuple) or hasattr(value, "tolist"):
            members = value.tolist() if hasattr(value, "tolist") else list(value)
        else:
            members = [getattr(value, "__dict__", None)]
        for member in members:
            yield from _pieces(member, depth + 1)


def digest_of(batch: Any) -> str:
    checksum = 0
    for piece in _pieces(batch, 0):
        checksum = zlib.crc32(piece, checksum)
    return f"{checksum:08x}"
