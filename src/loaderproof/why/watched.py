"""A process and its threads, as they were seen at each look."""

import dataclasses
import itertools
import os
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from loaderproof.linux import blocking, calls, counters
from loaderproof.linux.blocking import Block, Usage, Wait
from loaderproof.linux.procfs import ProcFS, Stat
from loaderproof.why import frames, places, processes
from loaderproof.why.frames import Stack
from loaderproof.why.places import Phase, Place

Role = Literal["trainer", "worker", "helper", "other"]

HALTS = (Wait.STOPPED, Wait.DEBUGGER, Wait.FROZEN)
THREADS = (Wait.THREAD, Wait.THREAD_FOR_A_WHILE)

_BUSY_SHARE = 0.1  # of a core
_RUNNABLE_SHARE = 0.75  # of the looks, for a thread that a busy machine gives less than that
_TIGHT = 3  # stacks: the two lines of a loop, and one read that was torn
_STACK_BYTES = 1 << 20
_EXIT_STATUS_FIELD = 52


class Look(NamedTuple):
    time: float
    block: Block
    usage: Usage
    place: Place
    has_gil: bool


@dataclasses.dataclass(eq=False)
class Thread:
    process: "Process"
    id: int
    name: str
    looks: list[Look]

    @property
    def block(self) -> Block:
        """Its wait, even if the last look has caught it between two turns of that."""
        blocks = [look.block for look in reversed(self.looks)]
        return next((block for block in blocks if block.wait is not Wait.NOTHING), blocks[0])

    @property
    def places(self) -> list[Place]:
        return [look.place for look in self.looks if look.place.phase is not Phase.UNKNOWN]

    @property
    def place(self) -> Place:
        """The latest that two looks agree on.

        A variable that changes while py-spy reads it can come out as any object, even a secret.
        """
        seen = self.places or [Place()]
        for later, earlier in itertools.pairwise(reversed(seen)):
            if later.values == earlier.values:
                return later
        return dataclasses.replace(seen[-1], batch=None, since=None, sample="", lock_file="")

    @property
    def span(self) -> float:
        return self.looks[-1].time - self.looks[0].time

    @property
    def used(self) -> Usage:
        return self.looks[-1].usage.since(self.looks[0].usage)

    @property
    def is_still(self) -> bool:
        """It has been in one system call all along."""
        return not any(self.used) and all(k.block.wait is not Wait.NOTHING for k in self.looks)

    @property
    def is_busy(self) -> bool:
        runnable = sum(look.block.wait is Wait.NOTHING for look in self.looks) / len(self.looks)
        return runnable >= _RUNNABLE_SHARE or self.used.cpu_seconds > _BUSY_SHARE * self.span

    @property
    def has_gil(self) -> bool:
        """At most looks. A thread that spins in Python still lends the GIL to others."""
        return 2 * sum(look.has_gil for look in self.looks) > len(self.looks)

    @property
    def has_changed(self) -> bool:
        """Whether its variables differ, or it has been on more lines than a tight loop has."""
        seen = self.places
        return len({p.variables for p in seen}) > 1 or len({p.frames for p in seen}) > _TIGHT

    @property
    def has_moved(self) -> bool:
        """To another sample or batch, or into the loader or out of it."""
        if self.process.counts_batches and self.place.is_ours:
            return False  # the count is exact, and a read of frames can be torn
        marks = {(p.phase in places.FOR_DATA, p.phase is Phase.IDLE) for p in self.places}
        samples = {
            (p.batch, p.sample, p.collected) for p in self.places if p.phase is Phase.LOADING
        }
        awaited = {(p.awaited, p.batch) for p in self.places if p.awaited is not None}
        return max(len(marks), len(samples), len(awaited)) > 1

    @property
    def is_at_rest(self) -> bool:
        """It only serves other threads, and has nothing to do."""
        if self is self.process.main or self.is_busy:
            return False
        if processes.COLLECTIVE_THREAD.search(self.name) or self.place.phase is Phase.SERVING:
            return True
        is_waiting = self.block.wait is Wait.THREAD and self.is_still
        return is_waiting and self.place.phase not in places.FOR_DATA

    @property
    def siblings(self) -> list["Thread"]:
        """Those that are not at rest."""
        return [t for t in self.process.threads.values() if t is not self and not t.is_at_rest]


class Process:
    def __init__(self, proc: ProcFS, stat: Stat) -> None:
        self._proc, self.stat, self.pid = proc, stat, stat.pid
        self.program = processes.program_of(proc, stat)
        self.role: Role = "other"
        self.trainer: Process | None = None  # of a worker
        self.threads: dict[int, Thread] = {}  # those that lived at the last look
        self.has_workers = self.is_denied = False
        self.failure: frames.UnreadableError | None = None  # of the last read of its frames
        self._counts: list[float] = []  # of the seconds that our loader has waited, at each look

    @property
    def main(self) -> Thread | None:
        return self.threads.get(self.pid) or next(iter(self.threads.values()), None)

    @property
    def worker(self) -> int | None:
        ids = (place.worker for place in self.main.places) if self.main else ()
        return next((number for number in ids if number is not None), None)

    @property
    def is_rank(self) -> bool:
        names = (thread.name for thread in self.threads.values())
        return self.program.rank is not None or any(map(processes.COLLECTIVE_THREAD.search, names))

    @property
    def age(self) -> float:
        started = self.stat.start_ticks / os.sysconf("SC_CLK_TCK")
        return time.clock_gettime(time.CLOCK_BOOTTIME) - started

    @property
    def exit_code(self) -> int | None:
        """Of a zombie, as ``subprocess`` would give it."""
        status = self._proc.stat_number(f"{self.pid}/stat", _EXIT_STATUS_FIELD)
        return os.waitstatus_to_exitcode(status) if self.stat.is_zombie and status else None

    def in_phase(self, *phases: Phase) -> list[Thread]:
        return [thread for thread in self.threads.values() if thread.place.phase in phases]

    @property
    def counts_batches(self) -> bool:
        """It is a trainer, and our loader has given it a batch or begun an epoch."""
        return any(self._counts)

    @property
    def has_taken_a_batch(self) -> bool:
        """Our loader counts each. torch's orders another, which wakes a queue's thread."""
        has_ordered = any(thread.used.sleeps for thread in self.in_phase(Phase.FEEDING))
        return len(set(self._counts)) > 1 or (has_ordered and self.has_workers)

    @property
    def makers(self) -> list[Thread]:
        """The threads of a worker's that have a batch in hand."""
        if not (main := self.main):
            return []
        is_waiting = main.place.phase in (Phase.IDLE, Phase.SERVING)
        if not is_waiting or main.block.wait in HALTS or main.has_moved or main.is_busy:
            return [main]
        return [
            thread
            for thread in main.siblings
            if thread.has_gil
            or thread.place.phase is Phase.FEEDING
            or (thread.is_busy and not thread.places)
        ]

    @property
    def is_idle(self) -> bool:
        """A worker or a helper that waits for orders, and does nothing else."""
        return bool(self.main and not (self.makers or self.main.siblings))

    @property
    def is_starting(self) -> bool:
        """An interpreter of multiprocessing's or of ours that is still importing or unpickling."""
        is_new = self.role == "other" and self.program.is_for_parent
        return is_new and not (self.main and places.has_begun(self.main.place))

    @property
    def is_in_collective(self) -> bool:
        if not (main := self.main) or not self.is_rank or main.block.wait in HALTS:
            return False
        phases = {place.phase for place in main.places}
        is_waiting = main.is_still and main.block.wait in THREADS and phases <= {Phase.BACKWARD}
        return is_waiting or phases == {Phase.COLLECTIVE}

    def _stacks(self) -> Sequence[Stack]:
        if not self.program.is_python or (self.failure and self.failure.is_lasting):
            return ()
        self.is_denied = self._proc.read(f"{self.pid}/mem", 0) is None
        try:
            found, self.failure = () if self.is_denied else frames.stacks_of(self.pid), None
        except frames.UnreadableError as error:
            found, self.failure = (), error
        return found

    def _by_thread(self, stacks: Sequence[Stack], ids: Sequence[int]) -> dict[int, Stack]:
        """py-spy has no ids before Python 3.11, and in a container they are not the ones we see.

        glibc and musl keep a thread's pthread_t just above its stack, so a sleeping thread can be
        told by its stack pointer.
        """
        found = dict(zip([self.pid], stacks, strict=False))
        inner = {self._proc.last_field(f"{self.pid}/task/{n}/status", "NSpid") or n: n for n in ids}
        for stack in stacks[1:]:
            if stack.thread in inner:
                found[inner[stack.thread]] = stack
                continue
            pointers = ((n, calls.call_of(self._proc, self.pid, n)) for n in ids if n not in found)
            for number, call in pointers:
                if call and 0 < stack.address - call.stack_pointer < _STACK_BYTES:
                    found[number] = stack
                    break
        return found

    def look(self) -> None:
        proc, pid, now = self._proc, self.pid, time.monotonic()
        seen = {
            number: (block, usage)
            for number in proc.numbers(f"{pid}/task") or ()
            if (block := blocking.block_of(proc, pid, number))
            and (usage := blocking.usage_of(proc, pid, number))
        }
        # The stacks of a process that has not run are as they were.
        has_run = seen.keys() != self.threads.keys() or any(
            block.wait is Wait.NOTHING or usage != self.threads[number].looks[-1].usage
            for number, (block, usage) in seen.items()
        )
        is_stale = has_run or self.failure is not None
        stacks = self._by_thread(self._stacks(), list(seen)) if seen and is_stale else {}
        threads = {}
        for number, (block, usage) in seen.items():
            if not (thread := self.threads.get(number)):
                stat = proc.stat(pid, number)
                thread = Thread(self, number, stat.name if stat else "", [])
            if stack := stacks.get(number):
                place, has_gil = places.place_of(stack.frames), stack.has_gil
            else:
                place, has_gil = (Place(), False) if is_stale else thread.looks[-1][3:]
            thread.looks.append(Look(now, block, usage, place, has_gil))
            threads[number] = thread
        self.threads = threads
        if self.role == "trainer":
            shown = counters.shown_by(proc, self.stat).values()
            self._counts.append(sum(totals[counters.WAIT_SECONDS] for totals in shown))
