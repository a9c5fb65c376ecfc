"""The log: JSON Lines, in which every line stands alone and names its format."""

import io
import json
import os
import reprlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loaderproof.messages import closest, too_new
from loaderproof.monitor import fields
from loaderproof.monitor.fields import Reading

VERSION = 3  # 2 and 3 only added fields, which are unknown in older lines
_FORMAT = "loaderproof-monitor"
_OF_A_LINE = frozenset({"time", "pid", "run", *fields.OF_THE_TREE})
_OF_A_ROW, _WORDS = frozenset(fields.OF_A_PROCESS), ("name", "role", "memory_kind")
_HUGE, _LAST_TIME = 1e30, 1e11


class LogError(ValueError):
    """Its message is meant for the user."""


class DamagedLineError(ValueError):
    """Its message follows the words "line 3"."""


def _rounded(figures: dict[str, Any]) -> dict[str, Any]:
    return {k: round(v, 3) if isinstance(v, float) else v for k, v in figures.items()}


def encode(reading: Reading) -> bytes:
    head = {"format": _FORMAT, "version": VERSION, "time": reading.time, "pid": reading.pid}
    head |= {} if reading.run is None else {"run": reading.run}
    rows = [_rounded(row) for row in reading.per_process]
    content = {**_rounded(head | reading.totals), "per_process": rows}
    return json.dumps(content, separators=(",", ":")).encode() + b"\n"


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < _HUGE


def _figures(content: dict[str, Any], names: frozenset[str]) -> dict[str, Any]:
    """What is not one of ours is left out, unless it looks like a slip for one."""
    for name, value in content.items():
        if name not in names:
            if near := closest(name, names - content.keys(), cutoff=0.9):
                raise DamagedLineError(f"has {name!r}; did you mean {near!r}?")
        elif not (value is None or (type(value) is str if name in _WORDS else _is_number(value))):
            wanted = "text" if name in _WORDS else "a number"
            raise DamagedLineError(f"has {reprlib.repr(value)} for {name}, which must be {wanted}")
    return {name: v for name, v in content.items() if name in names and v is not None}


def decode(line: str | bytes) -> Reading:
    try:
        content = json.loads(line)
    except (ValueError, RecursionError) as error:
        if isinstance(line, str) and not set(line).isdisjoint("\0\ufffd"):
            raise DamagedLineError("is not text in UTF-8") from error
        raise DamagedLineError("is cut off, or is not JSON") from error
    if not isinstance(content, dict) or content.pop("format", None) != _FORMAT:
        raise DamagedLineError(f'lacks "format": "{_FORMAT}"')
    version, rows = content.pop("version", None), content.pop("per_process", None)
    if type(version) is int and version > VERSION:
        raise LogError(too_new(version, VERSION))
    if version not in range(1, VERSION + 1):
        raise DamagedLineError(f"has the version {reprlib.repr(version)}")
    if type(rows) is not list or not all(type(row) is dict for row in rows):
        raise DamagedLineError("has no list of objects as its per_process")
    totals = _figures(content, _OF_A_LINE)
    time, pid, run = (totals.pop(name, None) for name in ("time", "pid", "run"))
    if time is None or not 0 <= time < _LAST_TIME or type(pid) is not int:
        raise DamagedLineError("has no valid time, or no pid")
    return Reading(time, pid, totals, [_figures(row, _OF_A_ROW) for row in rows], run)


def read(path: Path) -> Iterator[Reading | str]:
    """For a damaged line, what is wrong with it."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(file, 1):
                try:
                    if line.strip():
                        yield decode(line)
                except DamagedLineError as error:
                    yield f"line {number} {error}"
    except OSError as error:
        raise LogError(f"can't be read: {error.strerror}") from error


def open_to_append(path: str | os.PathLike[str]) -> io.FileIO:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return io.FileIO(path, "a+")


def _ends_in_mid_line(fd: int) -> bool:
    """A killed run or a full disk can leave the last line unfinished."""
    size = os.fstat(fd).st_size
    return size > 0 and os.pread(fd, 1, size - 1) not in (b"\n", b"")


def append(fd: int, line: bytes) -> None:
    """In one write if it can, so that several monitors can share a file."""
    rest = b"\n" + line if _ends_in_mid_line(fd) else line
    while rest:
        rest = rest[os.write(fd, rest) :]
