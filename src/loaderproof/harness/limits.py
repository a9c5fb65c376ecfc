"""What a trial may use up. One that goes past a limit is ended, and its outcome is unknown."""

import dataclasses
import math
import mmap
import os
import shutil
import time
from pathlib import Path

from loaderproof.harness.observe.tree import Tree
from loaderproof.harness.start.sandbox import Sandbox, scratch_parent
from loaderproof.linux import memory
from loaderproof.linux.procfs import ProcFS, Stat

GIB = 1 << 30
_SHARE_OF_FREE = 0.9
_LOOK_SECONDS = 0.25
_LOOKS_SHARE = 0.02  # of the time, at most; looking at thousands of processes takes a while


@dataclasses.dataclass(frozen=True)
class Limits:
    seconds: float = 480
    processes: int = 1024
    memory_bytes: int = 4 * GIB  # its processes' own and shared memory, /dev/shm included
    disk_bytes: int = GIB  # in its TMPDIR

    def within_what_is_free(self) -> "Limits":
        free_memory = memory.free_bytes(ProcFS())
        free_disk = shutil.disk_usage(scratch_parent()).free
        return dataclasses.replace(
            self,
            memory_bytes=_share(
                self.memory_bytes, math.inf if free_memory is None else free_memory
            ),
            disk_bytes=_share(self.disk_bytes, free_disk),
        )


# A user's own program or dataset may need all that the machine has.
ROOMY = Limits(processes=4096, memory_bytes=1 << 60, disk_bytes=1 << 60)


def _share(limit: int, free: float) -> int:
    return int(min(limit, _SHARE_OF_FREE * free))


def _size(amount: int) -> str:
    return f"{amount / GIB:.1f} GiB" if amount >= GIB else f"{amount >> 20} MiB"


class Meter:
    """Measures a running trial from outside, since an rlimit would change how the subject fails."""

    def __init__(self, limits: Limits, tree: Tree, sandbox: Sandbox) -> None:
        self._limits = limits
        self._proc = tree.proc
        self._sandbox = sandbox
        self._next_look = time.monotonic() + _LOOK_SECONDS
        self._oom_kills = self._count_oom_kills()

    def exceeded(self, living: list[Stat], seconds: float) -> str | None:
        """The limit that the trial has gone past, if there is one."""
        limits = self._limits
        if seconds > limits.seconds:
            return f"{round(limits.seconds, 1):g} s"
        if len(living) > limits.processes:
            return f"{limits.processes} processes"
        if (began := time.monotonic()) < self._next_look:
            return None
        cpu = time.thread_time()
        in_memory, on_disk = self._nameless_files(living)
        if on_disk + _bytes_below(self._sandbox.root) > limits.disk_bytes:
            return f"{_size(limits.disk_bytes)} of temporary files"
        if self._is_over_memory(living, in_memory + self._sandbox.shm.used_bytes()):
            return f"{_size(limits.memory_bytes)} of memory"
        self._next_look = began + max(_LOOK_SECONDS, (time.thread_time() - cpu) / _LOOKS_SHARE)
        return None

    def has_machine_run_out(self) -> bool:
        """Whether the kernel has killed some process for lack of memory since the trial began."""
        return self._count_oom_kills() > self._oom_kills

    def _count_oom_kills(self) -> int:
        return self._proc.fields("vmstat").get("oom_kill", 0)

    def _nameless_files(self, living: list[Stat]) -> tuple[int, int]:
        """The bytes in open memfds, and in temporary files that are open and have no name."""
        memfds: dict[int, int] = {}
        unlinked: dict[int, int] = {}
        for pid in (stat.pid for stat in living):
            for path in (f"{pid}/fd/{fd}" for fd in self._proc.numbers(f"{pid}/fd") or ()):
                target = self._proc.link(path) or ""
                is_memfd = target.startswith("/memfd:")
                is_counted = is_memfd or target.startswith(f"{self._sandbox.root}/")
                if is_counted and (status := self._proc.status(path)) and not status.st_nlink:
                    (memfds if is_memfd else unlinked)[status.st_ino] = 512 * status.st_blocks
        return sum(memfds.values()), sum(unlinked.values())

    def _is_over_memory(self, living: list[Stat], in_files: int) -> bool:
        # Resident sizes are cheap to read, and count a page once for every fork that has it.
        pages = (self._proc.read(f"{stat.pid}/statm") or b"0 0" for stat in living)
        resident = mmap.PAGESIZE * sum(int(line.split()[1]) for line in pages)
        if resident + in_files <= self._limits.memory_bytes:
            return False
        private = shared = 0
        for stat in living:
            sizes = self._proc.fields(f"{stat.pid}/smaps_rollup")
            total = sizes.get("Pss") or self._proc.field(f"{stat.pid}/smaps", "Pss") or 0
            private += 1024 * sizes.get("Pss_Anon", total)  # older kernels give only the total
            shared += 1024 * sizes.get("Pss_Shmem", 0)
        return private + max(shared, in_files) > self._limits.memory_bytes


def _bytes_below(root: Path) -> int:
    sizes = {}
    for folder, _, names in os.walk(root):
        for name in names:
            try:
                status = os.lstat(os.path.join(folder, name))
            except OSError:  # it has just been removed
                continue
            sizes[status.st_ino] = 512 * status.st_blocks
    return sum(sizes.values())
