"""Which processes make up the job that a pid belongs to."""

import dataclasses
import os
import re
from collections.abc import Iterator

from loaderproof.linux.procfs import ProcFS, Stat, descendants

WORKER_NAME, TORCHRUN_NAME = "pt_data_worker", "pt_elastic"
COLLECTIVE_THREAD = re.compile(r"gloo|nccl", re.IGNORECASE)
_STARTED_FOR_PARENT = re.compile(r"from multiprocessing\.\w+ import |import loaderproof\.loader\.")
_WANTED = (b"RANK", b"LOCAL_RANK", b"WORLD_SIZE")


@dataclasses.dataclass(frozen=True)
class Program:
    """What does not change while a process runs one program."""

    words: tuple[str, ...]
    is_python: bool
    has_torch: bool
    rank: int | None
    world_size: int | None

    @property
    def is_for_parent(self) -> bool:
        """A spawned process, a fork server or its fork, or a resource tracker."""
        return bool(_STARTED_FOR_PARENT.search(" ".join(self.words)))

    @property
    def title(self) -> str:
        """The program and its script. Other arguments may be secrets."""
        scripts = [word for word in self.words[1:] if word.endswith(".py") and word[0] != "-"]
        return " ".join([*map(os.path.basename, self.words[:1]), *scripts[:1]])


def program_of(proc: ProcFS, stat: Stat) -> Program:
    words = tuple(
        map(os.fsdecode, filter(None, (proc.read(f"{stat.pid}/cmdline") or b"").split(b"\0")))
    )
    maps = proc.read(f"{stat.pid}/maps") or b""
    has_torch = b"/libtorch" in maps or stat.name.startswith("pt_")
    file = proc.link(f"{stat.pid}/exe") or "".join(words[:1])
    is_python = has_torch or b"/libpython" in maps or "python" in os.path.basename(file)
    pairs = (
        item.partition(b"=") for item in (proc.read(f"{stat.pid}/environ") or b"").split(b"\0")
    )
    numbers = {name: int(value) for name, _, value in pairs if name in _WANTED and value.isdigit()}
    # RANK alone is also what cluster operators give a whole machine.
    rank = numbers.get(b"RANK", numbers[b"LOCAL_RANK"]) if b"LOCAL_RANK" in numbers else None
    return Program(words, is_python, has_torch, rank, numbers.get(b"WORLD_SIZE"))


def ancestors(proc: ProcFS, stat: Stat) -> Iterator[Stat]:
    while stat.parent and (parent := proc.stat(stat.parent)):
        yield (stat := parent)


def family(proc: ProcFS, root: Stat) -> list[Stat]:
    """Parents first, and without ``why`` itself, which the same shell may have started."""
    table, me = proc.table(), os.getpid()
    top = [stat for stat in table if stat.identity == root.identity]
    ours = {me, *(stat.pid for stat in descendants({me}, table))}
    below = descendants({stat.pid for stat in top}, table)
    is_above = root.pid in ours  # as the harness is, or a test
    return [stat for stat in top + below if is_above or stat.pid not in ours]


def _works_for(proc: ProcFS, child: Stat, parent: Stat) -> bool:
    ours, theirs = program_of(proc, child), program_of(proc, parent)
    if parent.name in (WORKER_NAME, TORCHRUN_NAME) or ours.rank is not None:
        return parent.pid != 1 or theirs.is_python
    if not (ours.is_python and theirs.is_python):
        return False
    is_named = child.name == WORKER_NAME
    return is_named or child.is_fork or ours.is_for_parent


def root_of(proc: ProcFS, stat: Stat) -> Stat:
    """From a worker or a helper up to its trainer, and from a rank up to its launcher."""
    if not any(program_of(proc, member).has_torch for member in family(proc, stat)):
        # Perhaps a command that a dataset has started.
        near = (above for above in ancestors(proc, stat) if above.group == stat.group)
        users = (above for above in near if program_of(proc, above).has_torch)
        stat = next((above for above in users if above.pid != os.getpid()), stat)
    for parent in ancestors(proc, stat):
        if parent.pid == os.getpid() or not _works_for(proc, stat, parent):
            break
        stat = parent
    return stat


def roots_of_user(proc: ProcFS) -> list[Stat]:
    """Of each job that has torch loaded. For root, everybody's."""
    user, roots = os.geteuid(), {}
    for stat in proc.table():
        is_mine = not user or proc.field(f"{stat.pid}/status", "Uid") == user
        if is_mine and stat.pid != os.getpid() and program_of(proc, stat).has_torch:
            root = root_of(proc, stat)
            roots[root.pid] = root
    return list(roots.values())
