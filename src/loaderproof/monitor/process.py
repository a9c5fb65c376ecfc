"""Reads what one process uses."""

import dataclasses
import os

from loaderproof.linux.procfs import ProcFS, Stat


@dataclasses.dataclass(frozen=True)
class Usage:
    """None stands for what could not be read."""

    rss_bytes: int | None = None
    pss_bytes: int | None = None
    open_fds: int | None = None
    threads: int | None = None


def _bytes(kibibytes: int | None) -> int | None:
    return None if kibibytes is None else kibibytes * 1024


def _count_descriptors(proc: ProcFS, pid: int) -> int | None:
    numbers = proc.numbers(f"{pid}/fd")
    if numbers is None:
        return None
    if pid == os.getpid():  # the listing itself had descriptors open
        return sum(proc.link(f"{pid}/fd/{number}") is not None for number in numbers) or None
    return len(numbers)


def read_usage(proc: ProcFS, stat: Stat) -> Usage:
    if stat.is_zombie:
        return Usage(0, 0, 0, 0)  # known to hold nothing, though /proc denies its details
    pid = stat.pid
    pss = proc.field(f"{pid}/smaps_rollup", "Pss")
    if pss is None:
        pss = proc.field(f"{pid}/smaps", "Pss")
    usage = Usage(
        rss_bytes=_bytes(proc.field(f"{pid}/status", "VmRSS")),
        pss_bytes=_bytes(pss),
        open_fds=_count_descriptors(proc, pid),
        threads=stat.threads,
    )
    after = proc.stat(pid)
    if after and after.start_ticks != stat.start_ticks:
        return Usage()  # the pid passed to another process meanwhile
    return usage
