"""Finds the objects that a dataset or a running function can reach, without running their code."""

import collections
import contextlib
import functools
import gc
import itertools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

# A search must stay cheap beside a dataset that holds millions of objects.
_MAX_OBJECTS = 5000
_MAX_ITEMS = 64
_ATOMS = (str, bytes, int, float, type(None), type, types.ModuleType, torch.Tensor, np.ndarray)
_ENTRY_POINTS = ("__call__", "__getitem__", "__getitems__", "__iter__", "__next__")
_LIBRARIES = {"torch", "numpy", *sys.stdlib_module_names}

Kinds = tuple[type, ...]


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    """The globals and attributes that the code uses, in its comprehensions and lambdas too."""
    inner = (_names_in(part) for part in code.co_consts if type(part) is types.CodeType)
    return tuple(dict.fromkeys(itertools.chain(code.co_names, *inner)))


def globals_of(code: types.CodeType, known: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The globals that the code names, as ``rng`` or as ``module.rng``."""
    names = _names_in(code)
    for name in filter(known.__contains__, names):
        if type(value := known[name]) is not types.ModuleType:
            yield name, value
        elif not _is_library(vars(value).get("__name__")):
            inner = vars(value)
            yield from ((f"{name}.{n}", inner[n]) for n in names if n in inner)


@functools.lru_cache(maxsize=256)
def _class_members(kind: type, wanted: Kinds) -> list[tuple[str, Any]]:
    """Its slots, attributes of a wanted kind, and the methods that loading a sample can call."""
    bases = [base for base in kind.__mro__ if base.__module__ != "builtins"]
    members = [(name, member) for base in bases for name, member in vars(base).items()]
    methods = collections.defaultdict(list)
    for name, member in members:
        function = member.__func__ if type(member) in (staticmethod, classmethod) else member
        if type(function) is types.FunctionType:
            methods[name].append(function)
    called = [(name, method) for name in _ENTRY_POINTS for method in methods.pop(name, ())]
    for _, method in called:  # which grows meanwhile
        if not _is_library(method.__module__):
            names = _names_in(method.__code__)
            called += [(name, other) for name in names for other in methods.pop(name, ())]
    held = (types.MemberDescriptorType, *wanted)
    return [(name, member) for name, member in members if issubclass(type(member), held)] + called


def _members(value: Any, wanted: Kinds) -> Iterator[tuple[object, Any]]:
    """What an object refers to, and by what name."""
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
    elif kind is types.BuiltinMethodType:
        yield 0, value.__self__
    elif kind is types.FunctionType:
        yield from enumerate((value.__closure__, value.__defaults__))
        if not (value.__module__ or "").startswith("torch."):
            yield from globals_of(value.__code__, value.__globals__)
    elif kind is types.CellType:
        yield from enumerate(gc.get_referents(value))
    if kind.__dictoffset__:
        with contextlib.suppress(AttributeError):
            yield from list(object.__getattribute__(value, "__dict__").items())
    for name, member in _class_members(kind, wanted):
        if type(member) is types.MemberDescriptorType:  # a slot
            with contextlib.suppress(AttributeError):
                yield name, member.__get__(value)
        else:
            yield name, member


def find(
    wanted: Kinds, *roots: Any, avoid: Callable[[type], bool] | None = None
) -> Iterator[tuple[str, Any]]:
    """The objects of these kinds within reach of ``roots``, each named by its path."""
    queue = collections.deque((str(position), root) for position, root in enumerate(roots))
    seen: dict[int, object] = {}  # which keeps each id in use
    while queue and len(seen) < _MAX_OBJECTS:
        path, value = queue.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if issubclass(type(value), wanted):  # not isinstance, which would run a proxy's __class__
            yield path, value
        elif not (avoid and avoid(type(value))):
            for name, member in _members(value, wanted):
                if not issubclass(type(member), _ATOMS) or issubclass(type(member), wanted):
                    queue.append((f"{path}.{name}", member))
