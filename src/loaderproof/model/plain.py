"""Converts the model's dataclasses to and from what ``json`` handles."""

import dataclasses
import enum
import functools
import json
import types
import typing
from typing import Any, TypeVar

from loaderproof.model import imports

T = TypeVar("T")

_type_hints = functools.cache(typing.get_type_hints)
_families: list[type] = []


class FormatError(ValueError):
    """Stored data does not have the shape that it should."""


def store_with_type(base: type) -> None:
    """Have each instance of a subclass stored with a "type", from which it is built again."""
    _families.append(base)


def _type_name(kind: type) -> str:
    """Ours go without their module, so that stored files survive a move."""
    return kind.__name__ if kind.__module__.startswith("loaderproof.") else imports.name_of(kind)


def _subclass_named(base: type, name: object, where: str) -> type:
    family = [base]
    for kind in family:
        if kind.__name__ == name and kind.__module__.startswith("loaderproof."):
            return kind
        family += kind.__subclasses__()
    found = imports.resolve(name) if isinstance(name, str) and ":" in name else None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise FormatError(f"{where}.type can't be {json.dumps(name)[:60]}")
    return found


def to_plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {f.name: to_plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
        has_type = isinstance(value, tuple(_families))
        return {"type": _type_name(type(value)), **fields} if has_type else fields
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, tuple | list):
        return [to_plain(item) for item in value]
    return value


def from_plain(kind: type[T], data: Any, where: str = "") -> T:
    """Build a ``kind``. A field that is absent takes its default, so old files stay readable."""
    return typing.cast(T, _convert(kind, data, where or kind.__name__.lower()))


def _convert(kind: Any, data: Any, where: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # always "X | None"
        return None if data is None else _convert(arguments[0], data, where)
    if origin is tuple and isinstance(data, list):
        return tuple(_convert(arguments[0], item, f"{where}[{n}]") for n, item in enumerate(data))
    if origin is dict and isinstance(data, dict):
        return {key: _convert(arguments[1], item, f"{where}.{key}") for key, item in data.items()}
    if kind in _families and isinstance(data, dict):
        fields = {key: item for key, item in data.items() if key != "type"}
        return _build(_subclass_named(kind, data.get("type"), where), fields, where)
    if origin is typing.Literal and data in arguments:
        return data
    if origin is None and dataclasses.is_dataclass(kind) and isinstance(data, dict):
        return _build(kind, data, where)
    if origin is None and issubclass(kind, enum.Enum) and data in [item.value for item in kind]:
        return kind(data)
    if type(data) is kind or (kind is float and type(data) is int):
        return data
    raise FormatError(f"{where} can't be {json.dumps(data, default=repr)[:60]}")


def _build(kind: Any, data: dict[str, Any], where: str) -> Any:
    hints = _type_hints(kind)
    if unknown := data.keys() - hints.keys():
        raise FormatError(f"{where} has an unknown field {min(unknown)!r}")
    for field in dataclasses.fields(kind):
        if field.default is field.default_factory is dataclasses.MISSING and field.name not in data:
            raise FormatError(f"{where} lacks {field.name!r}")
    fields = {key: _convert(hints[key], data[key], f"{where}.{key}") for key in data}
    try:
        return kind(**fields)
    except ValueError as error:
        raise FormatError(f"{where}: {error}") from error


def dumps(value: Any) -> bytes:
    return json.dumps(to_plain(value)).encode()


def loads(kind: type[T], raw: bytes) -> T:
    return from_plain(kind, json.loads(raw))
