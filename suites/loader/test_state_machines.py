"""The ledger and the slab leases, under any order of events."""

import collections
import ctypes
import dataclasses
import os

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from loaderproof.linux import memfd
from loaderproof.loader.trainer.deaths import Death
from loaderproof.loader.trainer.ledger import Ledger
from loaderproof.loader.transport import messages, slabs
from loaderproof.loader.worker import MapSource, StreamSource

SEEDED = settings(max_examples=150, deadline=None, derandomize=True, database=None)


@dataclasses.dataclass
class Answered:
    value: tuple
    changes: dict
    is_void: bool
    ends_lane: bool


class LedgerMachine(RuleBasedStateMachine):
    @initialize(
        sizes=st.lists(st.integers(0, 5), min_size=1, max_size=3),
        prefetch=st.integers(1, 3),
        in_order=st.booleans(),
        streams=st.booleans(),
    )
    def begin(self, sizes, prefetch, in_order, streams):
        self.sizes, self.prefetch, self.in_order, self.streams = sizes, prefetch, in_order, streams
        self.ledger = Ledger(len(sizes), prefetch, in_order, StreamSource if streams else MapSource)
        self.indices = iter(range(10**9 if streams else sum(sizes)))
        self.answered = [0] * len(sizes)
        self.delivered = []
        self.last_delivered = self.refilled_after = 0
        for _ in range(prefetch * len(sizes)):
            self.issue()

    def offer(self):
        return self.ledger.offer(self.last_delivered)

    def issue(self):
        if (index := next(self.indices, None)) is not None:
            self.ledger.issue(messages.Request(str(index).encode()))

    @precondition(lambda self: self.ledger.awaited_workers())
    @rule(choice=st.integers(0, 5), interrupted=st.booleans())
    def answer(self, choice, interrupted):
        awaited = self.ledger.awaited_workers()
        worker = awaited[choice % len(awaited)]
        task, count = self.ledger.lanes[worker].owed[0], self.answered[worker]
        is_over = self.streams and count >= self.sizes[worker]
        self.answered[worker] += not is_over
        value = (count, worker) if self.streams else (int(task.request.indices),)
        outcome = Answered(value, {"count": self.answered[worker]}, is_over, is_over)
        if interrupted:
            task.outcome = outcome
            self.ledger.repair()
        else:
            self.ledger.settle(worker, outcome)

    @rule(choice=st.integers(0, 5))
    def die(self, choice):
        worker = choice % len(self.sizes)
        owed = self.ledger.lanes[worker].owed
        self.ledger.record_death(worker, Death("killed", owed[0].number if owed else -1, 0))
        self.ledger.settle_without_worker(worker)

    @rule(interrupted=st.booleans())
    def deliver(self, interrupted):
        if task := self.offer():
            if task.number != self.refilled_after:
                self.issue()
                self.refilled_after = task.number
            if not interrupted:
                self.last_delivered = task.number
                self.delivered.append(task.outcome.value)

    @invariant()
    def state_is_current_and_prefetch_is_bounded(self):
        assert [lane.state.get("count", 0) for lane in self.ledger.lanes] == self.answered
        assert all(len(lane.owed) <= self.prefetch for lane in self.ledger.lanes)

    def teardown(self):
        if not hasattr(self, "ledger"):
            return
        while self.offer() or self.ledger.tasks:
            self.deliver(False) if self.offer() else self.answer(0, False)
        expected = [(index,) for index in range(sum(self.sizes))]
        if self.streams:
            expected = sorted((n, w) for w, size in enumerate(self.sizes) for n in range(size))
        assert (self.delivered if self.in_order else sorted(self.delivered)) == expected


class SlabMachine(RuleBasedStateMachine):
    """Both ends in one process, with messages that take their time."""

    def __init__(self):
        super().__init__()
        self.results = collections.deque()
        self.lender, self.borrower = slabs.Lender(True), slabs.Borrower()
        self.held, self.seen_by_forks, self.stamp = [], [], 0

    @rule(sizes=st.lists(st.sampled_from([1, 2, 5]), max_size=2), kept=st.booleans())
    def make_batch(self, sizes, kept):
        stamps = []
        for size in sizes:
            self.stamp += 1
            if kept:  # by the collate function
                lease = self.lender.take(size * slabs.MIN_BYTES)
                slab = self.lender.lend(ctypes.addressof(lease))
                self.held.append((lease, self.stamp))
            else:
                slab = self.lender.reserve(size * slabs.MIN_BYTES)
            slab.mapping[0] = self.stamp
            stamps.append((slab.number, self.stamp))
        news, descriptors = self.lender.finish_batch()
        mappings = [memfd.map_file(fd) for fd in descriptors]
        for fd in descriptors:
            os.close(fd)
        if news:
            self.results.append((news, mappings, stamps))

    @precondition(lambda self: self.results)
    @rule()
    def receive(self):
        news, mappings, stamps = self.results.popleft()
        leases = self.borrower.accept(news, mappings)
        self.held += [(leases[slab], stamp) for slab, stamp in stamps]

    @precondition(lambda self: self.held)
    @rule(choice=st.integers(0, 9))
    def drop(self, choice):
        del self.held[choice % len(self.held)]

    @rule()
    def fork(self):
        slabs._eras.clear()
        mappings = self.borrower._mappings
        for number, loan in self.borrower._loans.items():
            if loan() is not None:
                self.seen_by_forks.append((mappings[number], mappings[number][0]))

    @rule()
    def fork_the_worker(self):
        self.lender.note_fork()
        for slab in self.lender._slabs:
            if slab.local_lease() is not None:
                self.seen_by_forks.append((slab.mapping, slab.mapping[0]))

    @rule()
    def idle(self):
        self.lender.release_spares()

    @invariant()
    def nothing_that_can_be_seen_has_changed(self):
        assert all(lease[0] == bytes([stamp]) for lease, stamp in self.held)
        assert all(mapping[0] == stamp for mapping, stamp in self.seen_by_forks)


TestLedger, TestSlabs = LedgerMachine.TestCase, SlabMachine.TestCase
TestLedger.settings = TestSlabs.settings = SEEDED
