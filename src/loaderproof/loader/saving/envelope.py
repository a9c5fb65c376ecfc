"""The dictionary that ``state_dict`` returns.

``torch.distributed.checkpoint`` flattens dictionaries and lists, loads only the keys that a new
loader's state has, and keeps one rank's value for a key that several have. So the keys never vary,
the values are tuples, and each rank's state is under a key of its own. A rank that did not exist
makes do with the common part, which is some rank's state without its workers'.
"""

import dataclasses
import zlib
from collections.abc import Mapping
from typing import Any

import torch

from loaderproof.loader.saving import plain
from loaderproof.loader.saving.state import State
from loaderproof.messages import too_new

VERSION = 1
_VERSION, _COMMON, _RANK = "loaderproof", "common", "rank "


def rank_and_ranks() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def is_ours(stored: object) -> bool:
    return isinstance(stored, Mapping) and _VERSION in stored


def _seal(state: State) -> tuple[Any, ...]:
    text, aside = plain.dumps(vars(state))
    return (zlib.crc32(text.encode()), text, *aside)


def _open(sealed: Any) -> State:
    checksum, text, *aside = sealed
    if zlib.crc32(text.encode()) != checksum:
        raise ValueError("its checksum is wrong")
    return State(**plain.loads(text, aside))


def pack(state: State) -> dict[str, Any]:
    own = _seal(state)
    common = _seal(dataclasses.replace(state, lanes=[])) if state.lanes else own
    return {_VERSION: VERSION, _COMMON: common, f"{_RANK}{rank_and_ranks()[0]}": own}


def unpack(stored: Any) -> State:
    if not is_ours(stored):
        found = f"the keys {list(stored)[:5]}" if isinstance(stored, Mapping) else type(stored)
        raise ValueError(f"This is not the state of a loaderproof loader: it has {found}.")
    version = stored[_VERSION]
    if type(version) is int and version > VERSION:
        raise ValueError(f"The loader's state {too_new(version, VERSION)}.")
    try:
        if version != VERSION:
            raise ValueError(f"its version is {version!r}")
        keys = [key for key in stored if key.startswith(_RANK)]
        if not keys:
            raise ValueError("it has no rank's entry")
        key = f"{_RANK}{rank_and_ranks()[0]}"
        common, own = _open(stored[_COMMON]), _open(stored[key if key in keys else keys[0]])
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ValueError(f"The loader's state is damaged: {error!r}.") from error
    # After a partial load, a new rank's entry is still what its own loader had put there.
    return own if own.ranks == common.ranks and own.is_begun >= common.is_begun else common
