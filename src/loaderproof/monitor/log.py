"""The log: JSON Lines, in which every line stands alone and names its format."""

import io
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loaderproof.messages import too_new
from loaderproof.monitor.fields import Reading

VERSION = 3  # 2 and 3 only added a field each, which is unknown in older lines
_FORMAT = "loaderproof-monitor"


class LogError(ValueError):
    """Its message is meant for the user."""


def _rounded(figures: dict[str, Any]) -> dict[str, Any]:
    return {k: round(v, 3) if isinstance(v, float) else v for k, v in figures.items()}


def encode(reading: Reading) -> bytes:
    head = {"format": _FORMAT, "version": VERSION, "time": reading.time, "pid": reading.pid}
    rows = [_rounded(row) for row in reading.per_process]
    content = {**_rounded(head | reading.totals), "per_process": rows}
    return json.dumps(content, separators=(",", ":")).encode() + b"\n"


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < math.inf


def decode(line: str | bytes) -> Reading | None:
    """None for a line that is cut off, or is something else."""
    try:
        content = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(content, dict) or content.pop("format", None) != _FORMAT:
        return None
    version, time, pid, rows = (
        content.pop(k, None) for k in ("version", "time", "pid", "per_process")
    )
    if type(version) is int and version > VERSION:
        raise LogError(too_new(version, VERSION))
    is_whole = _is_number(time) and type(pid) is int and type(rows) is list
    if version not in range(1, VERSION + 1) or not is_whole:
        return None
    return Reading(time, pid, {k: v for k, v in content.items() if _is_number(v)}, rows)


def read(path: Path) -> Iterator[Reading | None]:
    """None stands for each damaged line."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            yield from (decode(line) for line in file if line.strip())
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
