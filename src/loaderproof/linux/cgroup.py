"""What this process's memory cgroup, v1 or v2, says about OOM kills."""

import functools
import os
import re
from pathlib import Path, PurePosixPath

from loaderproof.linux.procfs import ProcFS


def _text(proc: ProcFS, name: str) -> str:
    return os.fsdecode(proc.read(f"self/{name}") or b"")


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def find_oom_counter(proc: ProcFS) -> Path | None:
    """The file with an ``oom_kill`` line, in the nearest cgroup that has one."""
    return _find_oom_counter(_text(proc, "cgroup"), _text(proc, "mountinfo"))


@functools.lru_cache(maxsize=1)
def _find_oom_counter(memberships: str, mounts: str) -> Path | None:
    groups = {}
    for line in memberships.splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in mounts.splitlines():
        mount, _, filesystem = (part.split() for part in line.partition(" - "))
        if len(mount) < 5 or not filesystem or filesystem[0] not in groups:
            continue
        group, root = groups[filesystem[0]], _unescape(mount[3])
        name = "memory.events" if filesystem[0] == "cgroup2" else "memory.oom_control"
        for ancestor in (group, *group.parents):
            if ancestor.is_relative_to(root):
                counter = Path(_unescape(mount[4]), ancestor.relative_to(root), name)
                if os.path.exists(counter):
                    return counter
    return None


def oom_kills(counter: Path | None) -> int | None:
    try:
        found = counter and re.search(rb"(?m)^oom_kill (\d+)$", counter.read_bytes())
    except OSError:
        return None
    return int(found[1]) if found else None
