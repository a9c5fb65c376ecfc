"""Reads /proc. Whatever is denied, gone or malformed comes back as None, never as an exception."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

# Sandboxes pad files with NULs.
_FIELD = re.compile(rb"(?m)^\0*(\w+):?[ \t]+(\d{1,30})\b")
_FORKED_WITHOUT_EXEC = 0x40


@dataclass(frozen=True, slots=True)
class Stat:
    """The parts of /proc/PID/stat that we use."""

    pid: int
    name: str
    state: str
    parent: int
    group: int
    cpu_ticks: int
    reaped_cpu_ticks: int
    threads: int
    start_ticks: int
    flags: int = 0
    page_faults: int = 0

    @property
    def identity(self) -> tuple[int, int]:
        """Tells this process from a later one with the same pid."""
        return self.pid, self.start_ticks

    @property
    def is_zombie(self) -> bool:
        # A leader that has ended ahead of its other threads shows Z too.
        return self.state in "ZX" and self.threads <= 1

    @property
    def is_fork(self) -> bool:
        """It has run no other program since it was forked."""
        return bool(self.flags & _FORKED_WITHOUT_EXEC)


def parse_stat(raw: bytes) -> Stat | None:
    # The name may hold spaces and brackets, so split at the last bracket.
    head, _, tail = raw.rpartition(b")")
    pid, _, name = head.partition(b" (")
    fields = tail.split()
    try:
        return Stat(
            pid=int(pid),
            name=name.decode(errors="replace"),
            state=fields[0].decode("ascii"),
            parent=int(fields[1]),
            group=int(fields[2]),
            cpu_ticks=int(fields[11]) + int(fields[12]),
            reaped_cpu_ticks=int(fields[13]) + int(fields[14]),
            threads=int(fields[17]),
            start_ticks=int(fields[19]),
            flags=int(fields[6]),
            page_faults=int(fields[7]) + int(fields[9]),
        )
    except (IndexError, ValueError):
        return None


def parse_fields(raw: bytes) -> dict[str, int]:
    """The lines that are a name and a number."""
    return {name.decode(): int(value) for name, value in _FIELD.findall(raw)}


def descendants(roots: Collection[int], table: Iterable[Stat]) -> list[Stat]:
    """The processes of ``table`` that are below ``roots``, parents first."""
    children = defaultdict(list)
    for stat in table:
        if stat.pid not in roots:
            children[stat.parent].append(stat)
    found = [stat for parent in list(children) if parent in roots for stat in children.pop(parent)]
    for stat in found:
        found.extend(children.pop(stat.pid, []))
    return found


class ProcFS:
    """One proc tree: a path, or an open directory that outlives whatever is mounted over it."""

    def __init__(self, root: str | int = "/proc") -> None:
        self._prefix = f"{root}/" if isinstance(root, str) else ""
        self._dir_fd = None if isinstance(root, str) else root
        # Not a method, in which a Ctrl+C could come between the opening and the return.
        self._open = functools.partial(os.open, dir_fd=self._dir_fd)

    def read(self, path: str, size: int = -1) -> bytes | None:
        try:
            with open(self._prefix + path, "rb", buffering=0, opener=self._open) as file:
                return file.read(size)
        except OSError:
            return None

    def read_at(self, path: str, offset: int, size: int) -> bytes | None:
        try:
            with open(self._prefix + path, "rb", buffering=0, opener=self._open) as file:
                return os.pread(file.fileno(), size, offset)
        except (OSError, OverflowError):
            return None

    def link(self, path: str) -> str | None:
        try:
            return os.readlink(self._prefix + path, dir_fd=self._dir_fd)
        except OSError:
            return None

    def status(self, path: str) -> os.stat_result | None:
        try:
            return os.stat(self._prefix + path, dir_fd=self._dir_fd)
        except OSError:
            return None

    def inode(self, path: str) -> int | None:
        status = self.status(path)
        return None if status is None else status.st_ino

    def filesystem(self, path: str) -> os.statvfs_result | None:
        """Only for a tree that was given as a path, like ``process_inodes``."""
        try:
            return os.statvfs(self._prefix + path)
        except OSError:
            return None

    def process_inodes(self) -> dict[int, int]:
        try:
            with os.scandir(self._prefix) as entries:
                return {int(e.name): e.inode() for e in entries if e.name.isdecimal()}
        except OSError:
            return {}

    def numbers(self, path: str = ".") -> list[int] | None:
        """The numbered entries of a directory: processes, threads or descriptors."""
        try:
            names = os.listdir(self._prefix + path) if self._prefix else self._list_at(path)
        except OSError:
            return None
        return [int(name) for name in names if name.isascii() and name.isdigit()]

    def _list_at(self, path: str) -> list[str]:
        fd = self._open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            return os.listdir(fd)
        finally:
            os.close(fd)

    def stat(self, pid: int, thread: int | None = None) -> Stat | None:
        raw = self.read(f"{pid}/stat" if thread is None else f"{pid}/task/{thread}/stat")
        return parse_stat(raw) if raw else None

    def stat_number(self, path: str, position: int) -> int | None:
        """A field of a ``stat`` file that ``Stat`` lacks, by its position in proc(5)."""
        words = (self.read(path) or b"").rpartition(b")")[2].split()[position - 3 :]
        return int(words[0]) if words and words[0].isdigit() else None

    def table(self) -> list[Stat]:
        """Every process that can be read."""
        return [stat for pid in self.numbers() or () if (stat := self.stat(pid))]

    def children(self, pid: int) -> list[int]:
        """Empty where the kernel lacks the ``children`` files."""
        threads = self.numbers(f"{pid}/task") or ()
        lists = (self.read(f"{pid}/task/{thread}/children") or b"" for thread in threads)
        return [int(word) for raw in lists for word in raw.split() if word.isdigit()]

    def fields(self, path: str) -> dict[str, int]:
        return parse_fields(self.read(path) or b"")

    def field(self, path: str, name: str, base: int = 10) -> int | None:
        """The number after ``name:`` in a file such as ``status``, summed if the name recurs."""
        label = name.encode() + b":"
        lines = (self.read(path) or b"").split(b"\n")
        try:
            values = [int(line.split()[1], base) for line in lines if line.startswith(label)]
        except (IndexError, ValueError):
            return None
        return sum(values) if values else None

    def last_field(self, path: str, name: str) -> int | None:
        """The last of the numbers after ``name:``, as for the innermost of several namespaces."""
        found = re.search(rb"(?m)^%b:.*\s(\d+)$" % name.encode(), self.read(path) or b"")
        return int(found[1]) if found else None
