"""Actions that inject nothing, and note what a run does with its data, so a fault can be aimed."""

import collections
from dataclasses import dataclass
from typing import Literal

from loaderproof.faults.connections import addresses_of, destination
from loaderproof.faults.storage import note_size
from loaderproof.faults.trapping import handle_calls
from loaderproof.linux.filecalls import COPIES, READS, WRITES, read_in, write_in
from loaderproof.linux.seccomp import Call
from loaderproof.model.action import Action, Visitor
from loaderproof.model.events import Access, EpochBegan, Sites
from loaderproof.model.job import Job
from loaderproof.model.sources import is_server

# Of one kind and one source, before the first epoch and again after it. The first are what matter.
_MOST_FOR_A_PROCESS, _MOST_IN_ALL = 16, 256


@dataclass(frozen=True)
class NoteAccess(Action):
    source: str  # a file, a folder or a server
    needs = "seccomp"

    def traps(self) -> list[str]:
        return ["connect"] if is_server(self.source) else [*READS, *WRITES, *COPIES]

    def inject(self, job: Job, visitor: Visitor) -> None:
        addresses = addresses_of(self.source) if is_server(self.source) else set()
        counts: collections.Counter[object] = collections.Counter()
        written: set[str] = set()

        def note(call: Call, how: Literal["read", "write", "connect"], *place: str | int) -> None:
            kind = how, job.has(EpochBegan)
            if counts[kind] < _MOST_IN_ALL:
                pid = job.calls.process(call)
                if counts[kind, pid] < _MOST_FOR_A_PROCESS:
                    counts.update([kind, (kind, pid)])
                    job.record(Access(self.source, how, *place, pid=pid))  # type: ignore[arg-type]

        def look(call: Call) -> bool:
            if addresses:
                if destination(job.calls, call) in addresses:
                    note(call, "connect")
                return False
            if (read := read_in(self.source, job.calls, call)) and read.size:
                note(call, "read", read.file, read.offset)
            file = write_in(self.source, job.calls, call)
            if file and file not in written and len(written) < _MOST_IN_ALL:
                written.add(file)
                job.ongoing.callback(note_size, job, file)
                note(call, "write", file)
            return False

        handle_calls(job, look)


class CountReads(Action):
    """Of the workload's own data, for a sweep."""

    needs = "seccomp"

    def traps(self) -> list[str]:
        return [*READS, *COPIES]

    def inject(self, job: Job, visitor: Visitor) -> None:
        sites: collections.Counter[str] = collections.Counter()

        def count(call: Call) -> bool:
            sites["read"] += bool((read := read_in(job.data_folder, job.calls, call)) and read.size)
            return False

        handle_calls(job, count)
        job.ongoing.callback(lambda: job.record(Sites(dict(sites))))
