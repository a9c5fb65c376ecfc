"""Finds ``[tool.loaderproof]`` in a pyproject.toml, and refuses what was meant to be it.

With no table, ``check`` judges our own loader. So a table that is misnamed, or a key that has
slipped out of it, would keep a project's gate green whatever its own loader does.
"""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from loaderproof.gate import toml
from loaderproof.gate.toml import ConfigError
from loaderproof.messages import closest

NAME = "tool.loaderproof"
_PLACE = ("tool", "loaderproof")
_TELLING_KEYS = ("loader", "monitor", "baseline")
# The standard gives these tables no key like ours.
_NO_TOOLS_OWN = ((), ("tool",), ("project",), ("build-system",))
# Here a key such as `monitor = "my_package:main"` names a program or a plugin.
_ENTRY_POINTS = {"scripts", "gui-scripts", "entry-points", "plugins"}
_MENTION = re.compile(rb"(?im)^\W*(\[|tool).*loader.?proof")

Place = tuple[str, ...]
Table = dict[str, Any]


def nearest(start: Path) -> Path | None:
    candidates = (folder / "pyproject.toml" for folder in (start, *start.parents))
    found = next(filter(os.path.isfile, candidates), None)
    return Path(os.path.relpath(found)) if found else None


def _tables(value: Any, place: Place = ()) -> Iterator[tuple[Place, Table]]:
    if isinstance(value, list):
        for item in value:
            yield from _tables(item, place)
    elif isinstance(value, dict) and place != _PLACE:
        yield place, value
        for key, item in value.items():
            yield from _tables(item, (*place, key))


def _resembles(word: str, *names: str) -> bool:
    return closest(re.sub(r"[\W_]", "", word), names, cutoff=0.85) is not None


def _is_misnamed(place: Place, table: Table) -> bool:
    if len(place) <= 2 and _resembles("".join(place), "".join(_PLACE), _PLACE[1]):
        return True
    if len(place) == 2 and place[0] != "dependency-groups" and _resembles(place[1], _PLACE[1]):
        return True
    # Deeper down, our name is usually that of a dependency, a task or an environment.
    is_named_after_us = any(_resembles(w, _PLACE[1]) or _PLACE[1] in w.lower() for w in place)
    return is_named_after_us and any(key.lower() in _TELLING_KEYS for key in table)


def _is_misplaced(place: Place, key: str, value: Any, keys: Collection[str], ours: Any) -> bool:
    word = re.sub(r"^(tool.)?loaderproof.", "", key.lower()).replace("_", "-")
    if word not in keys or isinstance(value, dict):
        return False
    if place in _NO_TOOLS_OWN or word != key.lower().replace("_", "-"):
        return _ENTRY_POINTS.isdisjoint(place) and word not in (ours or ())
    # Another tool may have a loader of its own, so it takes a table of ours that lacks one.
    lacks_a_subject = ours is not None and not {"loader", "monitor"} & ours.keys()
    is_a_subject = word in ("loader", "monitor") and re.search(r"'[\w.]+:[\w.]+'", repr(value))
    return bool(lacks_a_subject and is_a_subject and _ENTRY_POINTS.isdisjoint(place))


def _check_strays(path: Path, content: Table, keys: Collection[str], ours: Table | None) -> None:
    for place, table in _tables(content):
        name = ".".join(word if re.fullmatch(r"[\w-]+", word) else f'"{word}"' for word in place)
        if _is_misnamed(place, table) and (ours is None or table.keys() - ours.keys()):
            raise ConfigError(f"{path} has [{name}]; did you mean [{NAME}]?")
        for key, value in table.items():
            if _is_misplaced(place, key, value, keys, ours):
                where = f"in [{name}]" if place else "above its first table"
                raise ConfigError(f"{path} has {key!r} {where}; it belongs below [{NAME}]")


def table_in(path: Path, keys: Collection[str]) -> Table:
    """Empty if there is none. ``keys`` are those that it may have."""
    try:
        content = toml.parse(path, toml.read_text(path)).unwrap()
    except ConfigError:
        # Without its NULs, so that the name is found in UTF-16 too.
        if os.access(path, os.R_OK) and _MENTION.search(path.read_bytes().replace(b"\0", b"")):
            raise
        return {}  # its faults are no business of ours
    tools = content.get("tool", {})
    if isinstance(tools, list) and any(isinstance(t, dict) and _PLACE[1] in t for t in tools):
        raise ConfigError(f"{path} has [[tool]]; did you mean [{NAME}]?")
    ours = tools.get(_PLACE[1]) if isinstance(tools, dict) else None
    if not isinstance(ours, dict | None):
        raise ConfigError(f"{path}: {NAME} must be a table, as in [{NAME}]")
    _check_strays(path, content, keys, ours)
    return ours or {}
