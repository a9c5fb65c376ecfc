"""Finds a process's cgroups, v1 or v2, and reads their files."""

import functools
import os
import re
from pathlib import Path, PurePosixPath

from loaderproof.linux.procfs import ProcFS, parse_fields

_NO_LIMIT = 1 << 62  # v1 shows a number above this


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def lineage(proc: ProcFS, controller: str, pid: int | str = "self") -> tuple[Path, ...]:
    """The folders of its cgroup and of that one's ancestors, as far as they are mounted."""
    texts = (os.fsdecode(proc.read(path) or b"") for path in (f"{pid}/cgroup", "self/mountinfo"))
    return _lineage(controller, *texts)


@functools.lru_cache(maxsize=2)
def _lineage(controller: str, memberships: str, mounts: str) -> tuple[Path, ...]:
    groups = {}
    for line in memberships.splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    wanted = min(groups, default=None)  # a controller that v1 has, v2 lacks
    for line in mounts.splitlines():
        mount, _, filesystem = (part.split() for part in line.partition(" - "))
        if len(mount) < 5 or len(filesystem) < 3 or filesystem[0] != wanted:
            continue
        group, root = groups[filesystem[0]], _unescape(mount[3])
        has_it = wanted == "cgroup2" or controller in filesystem[2].split(",")
        if has_it and group.is_relative_to(root) and ".." not in group.parts:
            inside = group.relative_to(root)
            return tuple(Path(_unescape(mount[4]), level) for level in (inside, *inside.parents))
    return ()


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError):
        return b""


def fields(path: Path) -> dict[str, int]:
    return parse_fields(_read(path))


def number(path: Path, position: int = 0) -> int | None:
    """None also for "max" and -1, which stand for no limit."""
    word = b"".join(_read(path).split()[position : position + 1])
    return int(word) if word.isdigit() else None


def memory_of(folder: Path) -> tuple[int, int | None] | None:
    """Its usage and its limit, if any. Page cache is left out, since the kernel can drop it."""
    stat, prefix = fields(folder / "memory.stat"), ""
    used, limit = number(folder / "memory.current"), number(folder / "memory.max")
    if used is None:  # v1, where the second limit covers ancestors that a container can't see
        used, prefix = number(folder / "memory.usage_in_bytes"), "total_"
        limits = number(folder / "memory.limit_in_bytes"), stat.get("hierarchical_memory_limit")
        limit = min((limit for limit in limits if limit and limit < _NO_LIMIT), default=None)
    cache = sum(stat.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
    return None if used is None else (max(used - cache, 0), limit)


def find_oom_counter(proc: ProcFS, pid: int | str = "self") -> Path | None:
    """The file with an ``oom_kill`` line, in the nearest cgroup that has one."""
    names = ("memory.events", "memory.oom_control")
    paths = (folder / name for folder in lineage(proc, "memory", pid) for name in names)
    return next(filter(os.path.exists, paths), None)


def oom_kills(counter: Path | None) -> int | None:
    return fields(counter).get("oom_kill") if counter else None
