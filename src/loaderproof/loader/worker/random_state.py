"""The random state that lets a replacement worker carry on where its predecessor stopped.

Reseeding would repeat old augmentations, and replaying a worker's whole history is slow. So each
result carries the state of the generators that changed while it was made.
"""

import _random
import ctypes
import functools
import pickle
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from loaderproof.linux import crandom
from loaderproof.loader.worker import reach

GLOBALS = ("random", "numpy", "torch", "C")  # the others are named by the path to them
_MT19937 = ctypes.c_char * (624 * 4 + 4)  # the key and the position


class _Generator(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]
    # Cheap, and different whenever the state is.
    fingerprint: Callable[[], object]
    held: object = None  # the generator itself, unless it is a global one


def _wrap_torch(generator: torch.Generator) -> _Generator:
    bytes_at = (ctypes.c_char * generator.get_state().nbytes).from_address

    def read() -> bytes:
        state = generator.get_state()
        return bytes_at(state.data_ptr()).raw

    def write(state: bytes) -> None:
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))

    return _Generator(read, write, read)


def _wrap_python(generator: random.Random) -> _Generator:
    """``getstate`` costs as much as a small batch does, so watch the object's memory instead."""
    if type(generator) is not random.Random:  # a subclass may keep its state elsewhere
        return _Generator(generator.getstate, generator.setstate, generator.getstate)
    start = object.__basicsize__
    twister = ctypes.c_char * (_random.Random.__basicsize__ - start)
    memory, attributes = twister.from_address(id(generator) + start), vars(generator)
    return _Generator(
        generator.getstate, generator.setstate, lambda: (memory.raw, attributes["gauss_next"])
    )


def _wrap_pickled(read: Callable[[], Any], write: Callable[[Any], object]) -> _Generator:
    return _Generator(read, write, lambda: pickle.dumps(read()))


def _wrap_global_numpy() -> _Generator:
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

    return _Generator(read, np.random.set_state, fingerprint)


def _wrap_c() -> dict[str, _Generator]:
    generator = crandom.CRandom()
    wrapped = _Generator(generator.read, generator.write, memoryview(generator.memory).tobytes)
    return {"C": wrapped} if generator.is_usual else {}


def _wrap(value: Any) -> _Generator:
    if isinstance(value, random.Random):
        return _wrap_python(value)
    if isinstance(value, torch.Generator):
        return _wrap_torch(value)
    if isinstance(value, np.random.RandomState):
        return _wrap_pickled(functools.partial(value.get_state, legacy=False), value.set_state)
    bits = value.bit_generator
    return _wrap_pickled(lambda: bits.state, functools.partial(setattr, bits, "state"))


def _held_generators(*roots: Any) -> Iterator[tuple[str, _Generator]]:
    kinds = (random.Random, torch.Generator, np.random.RandomState, np.random.Generator)
    shared = (random.random.__self__, np.random.random.__self__, torch.default_generator)  # type: ignore[attr-defined]
    for path, value in reach.find(kinds, *roots):
        if any(value is generator for generator in shared):
            continue
        is_on_device = isinstance(value, torch.Generator) and value.device.type != "cpu"
        if not (is_on_device or isinstance(value, random.SystemRandom)):
            yield path, _wrap(value)._replace(held=value)


class RandomState:
    """The global generators, and those that ``roots`` hold."""

    def __init__(self, *roots: Any) -> None:
        self.latest: dict[str, bytes] = {}  # as of the last call of a method other than ``search``
        self.times_set = 0  # so that a change that was no draw can be told
        self._roots = roots
        self._globals = {
            "random": _wrap_python(random.random.__self__),  # type: ignore[attr-defined]
            "numpy": _wrap_global_numpy(),
            "torch": _wrap_torch(torch.default_generator),
            **_wrap_c(),
        }
        self._generators = self._globals
        self._fingerprints: dict[str, object] = {}
        self._unreported: dict[str, bytes] = {}

    def search(self) -> bool:
        """Whether it found a generator that it did not know."""
        known = {id(generator.held): generator for generator in self._generators.values()}
        self._generators = {**self._globals, **dict(_held_generators(*self._roots))}
        return any(id(generator.held) not in known for generator in self._generators.values())

    def changes(self) -> dict[str, bytes]:
        """The state of each generator that has changed since the last call."""
        changed, self._unreported = self._unreported, {}
        known = self._fingerprints
        for name, (read, _, take_fingerprint, _) in self._generators.items():
            if (fingerprint := take_fingerprint()) != known.get(name):
                known[name] = fingerprint
                changed[name] = self.latest[name] = pickle.dumps(read())
        return changed

    def note(self) -> None:
        """Bring ``latest`` up to date, and leave the changes for ``changes`` to give."""
        self._unreported = self.changes()

    def rewind(self, states: dict[str, bytes]) -> bool:
        """Set back the generators that were found last. Returns whether any had moved."""
        has_moved = False
        for name in states.keys() & self._generators.keys():
            # Not by its fingerprint, which misses a spare Gaussian that has been put back.
            generator, state = self._generators[name], states[name]
            if differs := pickle.dumps(generator.read()) != state:
                generator.write(pickle.loads(state))
                has_moved = True
            if differs or self.latest.get(name) != state:
                self._fingerprints.pop(name, None)
        self.times_set += has_moved
        self.note()
        return has_moved

    def restore(self, states: dict[str, bytes]) -> bool:
        """False if some of the generators were not found."""
        self.search()
        self.times_set += 1
        self._fingerprints, self._unreported = {}, {}
        self.latest = {name: states[name] for name in states.keys() & self._generators.keys()}
        for name, state in self.latest.items():
            self._generators[name].write(pickle.loads(state))
        return len(self.latest) == len(states)
