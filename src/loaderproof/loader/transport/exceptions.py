"""Carries an exception from a worker to the trainer.

Pickle rebuilds an exception by calling its class with ``args``, which fails for most that have a
constructor of their own. So it is taken apart, and put together without calling ``__init__``.

Its arguments and attributes are pickled one by one, so that one that can't travel spoils no other.
They may hold further exceptions, which may point back. Each is taken apart once, and a pickle
refers to it by its position in a table.
"""

import contextlib
import dataclasses
import io
import pickle
import reprlib
import traceback
import types
from collections.abc import Callable
from typing import Any

from loaderproof.loader.stats import log

_Value = tuple[bytes | None, str]  # its pickle, if it has one, and its repr
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 500
# An error can refer to a whole dataset. What is beyond these arrives as its repr.
_MAX_BYTES = 64 << 20
_MAX_ERRORS = 1000


class WorkerTraceback(Exception):  # noqa: N818
    """Stands as the cause of an exception from a worker, to show where it was raised."""


@dataclasses.dataclass(frozen=True)
class _Parts:
    classes: list[_Value]  # its own, then its bases
    args: list[_Value]
    attributes: dict[str, _Value]
    whole: _Value | None  # for the classes of extension modules, which can't be made any other way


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


def _blank(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    builtin: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: BaseException = builtin.__new__(kind, *args)
    return error


def describe_value(value: object, show: Callable[[object], str] = repr, limit: int = 200) -> str:
    try:
        text = show(value)
    except Exception:
        text = object.__repr__(value)
    return text if len(text) <= limit else text[:limit] + "…"


class _LimitedFile(io.BytesIO):
    def __init__(self, room: int) -> None:
        super().__init__()
        self._room = room

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._room:
            raise pickle.PicklingError("too large")
        return super().write(data)


class _Pickler(pickle.Pickler):
    position_of: Callable[[object], int | None] | None = None

    def persistent_id(self, value: object) -> int | None:
        return self.position_of(value) if self.position_of else None


class _Unpickler(pickle.Unpickler):
    error_at: Callable[[int], BaseException]

    def persistent_load(self, position: int) -> BaseException:
        return self.error_at(position)


class _Dismantler:
    """In the worker: makes the table, starting from the exception that was raised."""

    def __init__(self, error: BaseException) -> None:
        self._errors = [error]
        self._positions = {id(error): 0}
        self._frozen: dict[int, tuple[object, _Value]] = {}  # by id, which the object keeps in use
        self._room = _MAX_BYTES

    def table(self) -> list[_Parts]:
        return [self._take_apart(error) for error in self._errors]  # which grows meanwhile

    def _position_of(self, value: object) -> int | None:
        if not issubclass(type(value), BaseException):
            return None
        if id(value) not in self._positions:
            if len(self._errors) >= _MAX_ERRORS:
                raise pickle.PicklingError("too many")
            self._positions[id(value)] = len(self._errors)
            self._errors.append(value)  # type: ignore[arg-type]
        return self._positions[id(value)]

    def _pickle(self, value: object, *, whole: bool = False) -> _Value:
        text = describe_value(value, _brief.repr, _MAX_BYTES)
        pickler = _Pickler(file := _LimitedFile(self._room))
        pickler.position_of = None if whole else self._position_of
        try:
            pickler.dump(value)
        except Exception:
            return None, text
        self._room -= file.tell()
        return file.getvalue(), text

    def _freeze(self, value: object) -> _Value:
        if id(value) not in self._frozen:
            self._frozen[id(value)] = value, self._pickle(value)
        return self._frozen[id(value)][1]

    def _take_apart(self, error: BaseException) -> _Parts:
        whole = None
        try:
            _blank(type(error), error.args)
        except Exception:
            whole = self._pickle(error, whole=True)
        return _Parts(
            [self._freeze(kind) for kind in type(error).__mro__ if issubclass(kind, BaseException)],
            [self._freeze(argument) for argument in error.args],
            {name: self._freeze(value) for name, value in _attributes(error).items()},
            whole,
        )


class _Assembler:
    """In the trainer. Every exception exists before any is filled in, so cycles come out whole."""

    def __init__(self, table: list[_Parts]) -> None:
        self._table = table
        self._made: dict[int, BaseException] = {}
        self._thawed: dict[int, object] = {}

    def assemble(self) -> BaseException:
        for position, parts in enumerate(self._table):
            error = self._make(position)
            attributes = {name: self._thaw(value) for name, value in parts.attributes.items()}
            for name, value in {"args": tuple(map(self._thaw, parts.args)), **attributes}.items():
                with contextlib.suppress(AttributeError, TypeError):
                    object.__setattr__(error, name, value)
        return self._made[0]

    def _thaw(self, value: _Value) -> Any:
        if id(value) not in self._thawed:
            self._thawed[id(value)] = value[1]
            unpickler = _Unpickler(io.BytesIO(value[0] or b""))
            unpickler.error_at = self._make
            with contextlib.suppress(Exception):
                self._thawed[id(value)] = unpickler.load()
        return self._thawed[id(value)]

    def _make(self, position: int) -> BaseException:
        if position not in self._made:
            self._made[position] = self._make_nearest(self._table[position])
        return self._made[position]

    def _make_nearest(self, parts: _Parts) -> BaseException:
        for kind in map(self._thaw, parts.classes):
            with contextlib.suppress(Exception):
                return _blank(kind, ())
            with contextlib.suppress(Exception):  # a group can't be made without its members
                return _blank(kind, tuple(map(self._thaw, parts.args)))
            if parts.whole and type(whole := self._thaw(parts.whole)) is kind:
                return whole  # type: ignore[no-any-return]
        raise AssertionError("even BaseException could not be made")


def make_visible(error: BaseException, place: str) -> Exception:
    """The error itself, unless it would end the trainer's loop or process without a word."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    what = f"{type(error).__name__} was raised"
    if isinstance(error, SystemExit):
        what = f"sys.exit({error.code!r}) raised SystemExit"
    substitute = RuntimeError(f"{what} {place}")
    substitute.__cause__ = error
    vars(substitute).update(vars(error))
    return substitute


def is_from_worker(error: BaseException) -> bool:
    return isinstance(error.__cause__, WorkerTraceback)


def warn_of_early_end(error: StopIteration) -> None:
    log.warning(
        "StopIteration was raised in the DataLoader%s. As under torch, that ends the data early.",
        describe_sample(error),
    )


def describe_index(index: Any) -> str:
    return f"in the sample at index {describe_value(index)}"


def describe_sample(error: BaseException) -> str:
    known = "sample_index" in vars(error)
    return f", {describe_index(vars(error)['sample_index'])}" if known else ""


@dataclasses.dataclass(frozen=True)
class Captured:
    table: list[_Parts]
    traceback_text: str

    @classmethod
    def of(cls, error: BaseException, place: str, *, may_stop: bool) -> "Captured":
        is_kept = may_stop and isinstance(error, StopIteration)
        sent = error if is_kept else make_visible(error, place)
        text = "".join(traceback.format_exception(error)).rstrip()
        return cls(_Dismantler(sent).table(), f"Raised {place}:\n{text}")

    def rebuild(self) -> BaseException:
        error = _Assembler(self.table).assemble()
        object.__setattr__(error, "__cause__", WorkerTraceback(self.traceback_text))
        return error
