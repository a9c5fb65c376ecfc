"""Files that fail: errors, short reads, an early end, slow and hung reads, and a full disk.

No file is changed. The trap answers a system call in the kernel's place, or holds it back.
"""

import errno
import os
import threading
from dataclasses import dataclass

from loaderproof.faults.recipe import IN_SAMPLE, Recipe
from loaderproof.faults.signals import kill
from loaderproof.faults.trapping import BURST, FOR_GOOD, DataFault, Strikes
from loaderproof.faults.waits import AWAIT_QUIET, Release
from loaderproof.linux.filecalls import (
    COPIES,
    OPENS,
    READS,
    WRITES,
    Read,
    give_only,
    open_in,
    read_in,
    write_in,
)
from loaderproof.linux.seccomp import Call
from loaderproof.model.action import Visitor
from loaderproof.model.events import FileLeft, Unavailable
from loaderproof.model.job import Job

# Of a read that is cut. With more, what is lost could lie beyond the batches that are compared.
_MOST_BYTES_GIVEN = 4096


class FileFault(DataFault):
    """It stays with the first file that it hits."""

    verb = "read"

    def inject(self, job: Job, visitor: Visitor) -> None:
        root = os.path.normpath(os.path.join(job.data_folder, self.path))
        strikes: Strikes = Strikes(job, self, lambda call: self.meet(strikes, root, call))
        strikes.begin(f"no process {self.verb} {root}")

    def meet(self, strikes: Strikes, root: str, call: Call) -> bool:
        """True if it has answered the call, or holds it."""
        raise NotImplementedError


@dataclass(frozen=True)
class FailOpen(FileFault):
    error: str = "EIO"
    verb = "opened"

    def traps(self) -> list[str]:
        return [*OPENS]

    def meet(self, strikes: Strikes, root: str, call: Call) -> bool:
        trap = strikes.job.calls
        file = open_in(strikes.file or root, trap, call)
        if is_hit := bool(file) and strikes.take(file, f"{self.error} on opening {file}"):
            trap.answer(call, -getattr(errno, self.error))
        return is_hit


class FillDisk(FileFault):
    verb = "wrote to"
    habit = "cache-file"

    def traps(self) -> list[str]:
        return [*WRITES, *COPIES]

    def meet(self, strikes: Strikes, root: str, call: Call) -> bool:
        job, file = strikes.job, write_in(root, strikes.job.calls, call)
        if is_hit := bool(file) and strikes.take(file, f"ENOSPC on writing {file}"):
            if strikes.count == 1:
                job.ongoing.callback(note_size, job, file)
            job.calls.answer(call, -errno.ENOSPC)
        return is_hit


def note_size(job: Job, file: str) -> None:
    if os.path.isfile(file):
        job.record(FileLeft(file, os.path.getsize(file)))


@dataclass(frozen=True)
class ReadFault(FileFault):
    offset: int = 0  # reads that end before it are spared, until the first hit

    def traps(self) -> list[str]:
        return [*READS, *COPIES]

    def meet(self, strikes: Strikes, root: str, call: Call) -> bool:
        read = read_in(strikes.file or root, strikes.job.calls, call)
        if not (read and read.size and (strikes.file or read.offset + read.size > self.offset)):
            return False
        return self.hit(strikes, call, read, f"{read.file} at byte {read.offset}")

    def hit(self, strikes: Strikes, call: Call, read: Read, place: str) -> bool:
        raise NotImplementedError


@dataclass(frozen=True)
class FailRead(ReadFault):
    error: str = "EIO"

    def hit(self, strikes: Strikes, call: Call, read: Read, place: str) -> bool:
        if is_hit := strikes.take(read.file, f"{self.error} on reading {place}"):
            strikes.job.calls.answer(call, -getattr(errno, self.error))
        return is_hit


def _shorten(job: Job, call: Call, read: Read, size: int) -> bool:
    try:
        give_only(job.calls, call, read, size)
    except OSError as error:
        if error.errno in (errno.EPERM, errno.EACCES, errno.ENOSYS):  # else the caller has died
            job.record(Unavailable(f"a read can't be shortened ({error.strerror})"))
        return False
    return True


class ShortRead(ReadFault):
    """Nothing is lost: a reader that asks for the rest gets it."""

    def hit(self, strikes: Strikes, call: Call, read: Read, place: str) -> bool:
        size = min(read.size // 2, _MOST_BYTES_GIVEN)
        text = f"a read of {place} gives {size} of {read.size} bytes"
        is_hit = bool(size and read.buffer) and strikes.take(read.file, text)
        return is_hit and _shorten(strikes.job, call, read, size)


class UntilReopened(ReadFault):
    """``times`` counts opens of the file, and not reads."""

    def traps(self) -> list[str]:
        return [*READS, *COPIES, *OPENS]

    def meet(self, strikes: Strikes, root: str, call: Call) -> bool:
        if strikes.file and open_in(strikes.file, strikes.job.calls, call):
            strikes.count += 1
        is_over = 0 < self.times < strikes.count
        return not is_over and super().meet(strikes, root, call)


class StaleHandle(UntilReopened):
    def hit(self, strikes: Strikes, call: Call, read: Read, place: str) -> bool:
        text = f"ESTALE on reading {place}, until it is opened again"
        if is_hit := bool(strikes.file) or strikes.take(read.file, text, "times"):
            strikes.job.calls.answer(call, -errno.ESTALE)
        return is_hit


class EndEarly(UntilReopened):
    """The file seems to end in the middle of a read, though ``stat`` gives its whole size."""

    def hit(self, strikes: Strikes, call: Call, read: Read, place: str) -> bool:
        if not strikes.file:
            half = min(read.size // 2, _MOST_BYTES_GIVEN) if read.buffer else 0
            strikes.end = read.offset + half
            if not strikes.take(read.file, f"{read.file} ends at byte {strikes.end}", "opens"):
                return False
        if read.offset + read.size <= strikes.end:
            return False
        if read.offset < strikes.end and read.buffer:
            return _shorten(strikes.job, call, read, strikes.end - read.offset)
        strikes.job.calls.answer(call, 0)
        return True


class HangRead(ReadFault):
    """As on a dead mount, only a fatal signal ends it."""

    def hit(self, strikes: Strikes, call: Call, read: Read, place: str) -> bool:
        if is_hit := strikes.take(read.file, f"a read of {place} hangs"):
            strikes.job.blocked.add(call.thread)
        return is_hit


@dataclass(frozen=True)
class SlowRead(ReadFault):
    seconds: float = 2

    def duration(self) -> float:
        return self.seconds * self.times

    def hit(self, strikes: Strikes, call: Call, read: Read, place: str) -> bool:
        def release() -> None:
            strikes.job.blocked.discard(call.thread)
            strikes.job.calls.pass_on(call)

        if is_hit := strikes.take(read.file, f"a read of {place} takes {self.seconds:g} s"):
            strikes.job.blocked.add(call.thread)
            threading.Timer(self.seconds, release).start()
        return is_hit


RECIPES = [
    Recipe("a read fails", IN_SAMPLE, (FailRead(),), effect="harm"),
    Recipe("three reads fail", IN_SAMPLE, (FailRead(BURST),), effect="harm"),
    Recipe("a file can't be read any more", IN_SAMPLE, (FailRead(FOR_GOOD),), effect="harm"),
    Recipe("a handle goes stale", IN_SAMPLE, (StaleHandle(),), effect="harm"),
    Recipe("a file is missing", IN_SAMPLE, (FailOpen(error="ENOENT"),), effect="harm"),
    Recipe("a file ends early", IN_SAMPLE, (EndEarly(),), effect="harm"),
    Recipe("the disk is full", IN_SAMPLE, (FillDisk(FOR_GOOD),), effect="harm"),
    Recipe("reads are short", IN_SAMPLE, (ShortRead(FOR_GOOD),)),
    Recipe("a read is slow", IN_SAMPLE, (SlowRead(seconds=0.5),)),
    Recipe(
        "a read hangs, and the trainer is killed",
        IN_SAMPLE,
        (HangRead(), Release(), AWAIT_QUIET, kill("trainer")),
        effect="ending",
    ),
]
