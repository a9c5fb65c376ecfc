"""Carries an exception from a worker to the trainer.

Pickle rebuilds an exception by calling its class with ``args``, which fails for most that have a
constructor of their own. So it is taken apart, and put together without calling ``__init__``.
"""

import contextlib
import dataclasses
import io
import pickle
import reprlib
import traceback
import types
from typing import Any

from loaderproof.loader import diagnose

_Value = tuple[bytes | None, str]  # its pickle, if it has one, and its repr
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 500


class WorkerTraceback(Exception):  # noqa: N818
    """Stands as the cause of an exception from a worker, to show where it was raised."""


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BaseException):  # in a group, or as an attribute
            return _assemble, (_take_apart(value),)
        return NotImplemented


def _freeze(value: object, pickler: type[pickle.Pickler] = _Pickler) -> _Value:
    file = io.BytesIO()
    try:
        pickler(file).dump(value)
    except Exception:
        return None, _brief.repr(value)
    return file.getvalue(), _brief.repr(value)


def _thaw(value: _Value) -> Any:
    with contextlib.suppress(Exception):
        return pickle.loads(value[0] or b"")
    return value[1]


@dataclasses.dataclass(frozen=True)
class _Parts:
    classes: list[_Value]  # its own, then its bases
    args: list[_Value]
    attributes: dict[str, _Value]
    whole: _Value  # for the classes of extension modules, which can't be made any other way


def _attributes(error: BaseException) -> dict[str, Any]:
    slots = {
        name: value
        for kind in type(error).__mro__
        for name, member in vars(kind).items()
        if isinstance(member, types.MemberDescriptorType)
        # For a builtin, None is not the same as unset.
        and ((value := getattr(error, name, None)) is not None or kind.__module__ != "builtins")
    }
    if isinstance(error, AttributeError):
        slots.pop("obj", None)  # often the whole dataset
    return {**slots, **vars(error)}


def _take_apart(error: BaseException) -> _Parts:
    return _Parts(
        [_freeze(kind) for kind in type(error).__mro__ if issubclass(kind, BaseException)],
        [_freeze(argument) for argument in error.args],
        {name: _freeze(value) for name, value in _attributes(error).items()},
        _freeze(error, pickle.Pickler),
    )


def _make(kind: type[BaseException], parts: _Parts) -> BaseException:
    args = tuple(map(_thaw, parts.args))
    builtin: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: BaseException = builtin.__new__(kind, *args)
    for name, value in {"args": args, **{n: _thaw(v) for n, v in parts.attributes.items()}}.items():
        with contextlib.suppress(AttributeError, TypeError):
            object.__setattr__(error, name, value)
    return error


def _assemble(parts: _Parts) -> BaseException:
    for kind in map(_thaw, parts.classes):
        with contextlib.suppress(Exception):
            return _make(kind, parts)
        if type(whole := _thaw(parts.whole)) is kind:
            return whole  # type: ignore[no-any-return]
    raise AssertionError("even BaseException could not be made")


def visible(error: BaseException, place: str) -> Exception:
    """The error itself, unless it would end the trainer's loop or process without a word."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    call = f"sys.exit({error.code!r}) raised " if isinstance(error, SystemExit) else ""
    what = f"{call}SystemExit" if call else f"{type(error).__name__} was raised"
    substitute = RuntimeError(f"{what} {place}")
    substitute.__cause__ = error
    vars(substitute).update(vars(error))
    return substitute


def label(error: BaseException, index: object) -> None:
    vars(error)["sample_index"] = index


def describe_sample(error: BaseException) -> str:
    known = "sample_index" in vars(error)
    return f", {diagnose.describe_index(vars(error)['sample_index'])}" if known else ""


@dataclasses.dataclass(frozen=True)
class Captured:
    parts: _Parts
    story: str

    @classmethod
    def of(cls, error: BaseException, place: str) -> "Captured":
        text = "".join(traceback.format_exception(error)).rstrip()
        return cls(_take_apart(visible(error, place)), f"Raised {place}:\n{text}")

    def rebuild(self) -> BaseException:
        error = _assemble(self.parts)
        object.__setattr__(error, "__cause__", WorkerTraceback(self.story))
        return error
