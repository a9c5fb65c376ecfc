"""The random state that lets a replacement worker carry on where its predecessor stopped.

Reseeding would repeat old augmentations, and replaying a worker's whole history is slow. So each
result carries the state of the generators that changed while it was made.
"""

import _random
import collections
import contextlib
import ctypes
import functools
import gc
import itertools
import pickle
import random
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from loaderproof.loader.unpacking import memory_at

# The search must stay cheap beside a dataset that holds millions of objects.
_MAX_OBJECTS = 5000
_MAX_ITEMS = 64
_ATOMS = (str, bytes, int, float, type(None), type, types.ModuleType, torch.Tensor, np.ndarray)
_ENTRY_POINTS = ("__call__", "__getitem__", "__getitems__", "__iter__", "__next__")
_MT19937 = ctypes.c_char * (624 * 4 + 4)  # the key and the position


class _Source(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]
    # Cheap, and different whenever the state is.
    fingerprint: Callable[[], object]


def _torch_source(generator: torch.Generator) -> _Source:
    def read() -> bytes:
        state = generator.get_state()
        return bytes(memory_at(state.data_ptr(), state.nbytes))

    def write(state: bytes) -> None:
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))

    return _Source(read, write, read)


def _python_source(generator: random.Random) -> _Source:
    """``getstate`` costs as much as a small batch does, so watch the object's memory instead."""
    if type(generator) is not random.Random:  # a subclass may keep its state elsewhere
        return _Source(generator.getstate, generator.setstate, generator.getstate)
    start = object.__basicsize__
    twister = ctypes.c_char * (_random.Random.__basicsize__ - start)
    memory, attributes = twister.from_address(id(generator) + start), vars(generator)
    return _Source(
        generator.getstate, generator.setstate, lambda: (memory.raw, attributes["gauss_next"])
    )


def _pickled_source(read: Callable[[], Any], write: Callable[[Any], object]) -> _Source:
    return _Source(read, write, lambda: pickle.dumps(read()))


def _global_numpy_source() -> _Source:
    """``get_state`` costs more than a small batch does, so watch the generator's memory instead."""
    has_spare_gaussian = False
    watched: Any = None
    memory: Any = None

    def read() -> Any:
        nonlocal has_spare_gaussian
        state: Any = np.random.get_state(legacy=False)
        has_spare_gaussian = state["has_gauss"]
        return state

    def fingerprint() -> object:
        nonlocal watched, memory
        bits = np.random.get_bit_generator()  # type: ignore[attr-defined, no-untyped-call, unused-ignore]
        # Using up the spare Gaussian leaves that memory as it is.
        if has_spare_gaussian or type(bits) is not np.random.MT19937:
            return object()
        if bits is not watched:
            watched, memory = bits, _MT19937.from_address(bits.ctypes.state_address)
        return memory.raw

    return _Source(read, np.random.set_state, fingerprint)


def _source_for(value: Any) -> _Source | None:
    kind = type(value)  # not isinstance, which would run a proxy's __class__
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return _python_source(value)
    if issubclass(kind, torch.Generator) and value.device.type == "cpu":
        return _torch_source(value)
    if issubclass(kind, np.random.RandomState):
        return _pickled_source(functools.partial(value.get_state, legacy=False), value.set_state)
    if issubclass(kind, np.random.Generator):
        bits = value.bit_generator
        return _pickled_source(lambda: bits.state, functools.partial(setattr, bits, "state"))
    return None


def _members(value: Any) -> Iterator[tuple[object, Any]]:
    """What an object refers to, and by what name, found without running any of its code."""
    kind: type = type(value)
    if issubclass(kind, dict):
        for position, (key, member) in enumerate(itertools.islice(dict.items(value), _MAX_ITEMS)):
            yield key if type(key) is str else position, member
    elif kind in (list, tuple):
        yield from enumerate(value[:_MAX_ITEMS])
    elif kind is functools.partial:
        yield from enumerate((value.func, value.args, value.keywords))
    elif kind is types.MethodType:
        yield from enumerate((value.__self__, value.__func__))
    elif kind is types.FunctionType:
        yield from enumerate((value.__closure__, value.__defaults__))
        if not (value.__module__ or "").startswith("torch."):
            known = value.__globals__
            yield from ((name, known[name]) for name in value.__code__.co_names if name in known)
    elif kind is types.CellType:
        yield from enumerate(gc.get_referents(value))
    if kind.__dictoffset__:
        with contextlib.suppress(AttributeError):
            yield from list(object.__getattribute__(value, "__dict__").items())
    for name, member in _class_members(kind):
        if type(member) is types.MemberDescriptorType:  # a slot
            with contextlib.suppress(AttributeError):
                yield name, member.__get__(value)
        else:
            yield name, member


@functools.lru_cache(maxsize=256)
def _class_members(kind: type) -> list[tuple[str, Any]]:
    """Slots, generators, and the methods whose globals may be generators."""
    return [
        (name, member)
        for base in kind.__mro__
        if base.__module__ != "builtins"
        for name, member in vars(base).items()
        if name in _ENTRY_POINTS
        or type(member) is types.MemberDescriptorType
        or _source_for(member)
    ]


def _held_sources(*roots: Any) -> Iterator[tuple[str, _Source]]:
    """The generators within reach of ``roots``, each named by its path."""
    queue = collections.deque((str(position), root) for position, root in enumerate(roots))
    seen: dict[int, object] = {}  # which keeps each id in use
    while queue and len(seen) < _MAX_OBJECTS:
        path, value = queue.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if source := _source_for(value):
            yield path, source
            continue
        for name, member in _members(value):
            if not issubclass(type(member), _ATOMS):
                queue.append((f"{path}.{name}", member))


class RandomState:
    """The global generators, and those that ``roots`` hold."""

    def __init__(self, *roots: Any) -> None:
        self.latest: dict[str, bytes] = {}  # as of the last ``changes`` or ``restore``
        self._roots = roots
        self._globals = {
            "random": _python_source(random.random.__self__),  # type: ignore[attr-defined]
            "numpy": _global_numpy_source(),
            "torch": _torch_source(torch.default_generator),
        }
        self._sources = self._globals
        self._fingerprints: dict[str, object] = {}

    def search(self) -> None:
        self._sources = {**self._globals, **dict(_held_sources(*self._roots))}

    def changes(self) -> dict[str, bytes]:
        """The state of each generator that has changed since the last call."""
        changed = {}
        for name, source in self._sources.items():
            fingerprint = source.fingerprint()
            if fingerprint != self._fingerprints.get(name):
                self._fingerprints[name] = fingerprint
                changed[name] = self.latest[name] = pickle.dumps(source.read())
        return changed

    def restore(self, states: dict[str, bytes]) -> bool:
        """False if some of the generators were not found."""
        self.search()
        self._fingerprints.clear()
        self.latest = {name: states[name] for name in states.keys() & self._sources.keys()}
        for name, state in self.latest.items():
            self._sources[name].write(pickle.loads(state))
        return len(self.latest) == len(states)
