"""Follows who waits for whom, and corrects each thread's outlook by that of the others."""

import dataclasses
import os

from loaderproof.linux import blocking, peers
from loaderproof.linux.blocking import Wait
from loaderproof.why import judging, places
from loaderproof.why.delivery import Delivery
from loaderproof.why.places import Phase
from loaderproof.why.trails import Cause, Link, Outlook, Trail, mildest
from loaderproof.why.watched import HALTS, Process, Thread
from loaderproof.why.watching import Watch

_MAX_COUNTERPARTS = 64
# For these, /proc may name the other side.
_NAMED = (Cause.FILE, Cause.PIPE, Cause.SOCKET, Cause.FILE_LOCK, Cause.CHILD)
# These are the cause wherever they are found. Otherwise what the job itself waits for is.
_DECISIVE = (Cause.STOPPED, Cause.DEADLOCK, Cause.NOT_EXITING)


class Follower:
    def __init__(self, watch: Watch, patience: float) -> None:
        self._watch, self._judge = watch, judging.Judge(watch, patience)
        self._delivery = Delivery(watch, self._judge, self.follow)
        self._path: list[Thread] = []
        self._trails: dict[Thread, Trail] = {}
        self.suspects: set[Process] = set()  # all that have been reached

    def follow(self, thread: Thread) -> Trail:
        if thread in self._path:
            return Trail.at(
                Link(thread.process, thread, Cause.DEADLOCK, is_repeat=True), Outlook.HOPELESS
            )
        if thread not in self._trails:
            self.suspects.add(thread.process)
            self._path.append(thread)
            trail = self._trail_of(thread)
            self._path.pop()
            if trail.outlook >= Outlook.OVERDUE and not self._watch.has_seen_enough_of(thread):
                trail = trail.with_outlook(Outlook.MAY_END)
            self._trails[thread] = trail
        return self._trails[thread]

    def _trail_of(self, thread: Thread) -> Trail:
        process, wait, phase = thread.process, thread.block.wait, thread.place.phase
        is_trainer = process.role == "trainer" and thread is process.main
        if wait in HALTS and thread.is_still:
            return Trail.at(self._judge.link(thread), Outlook.HOPELESS)
        if process.has_taken_a_batch or thread.has_moved:
            return Trail.at(Link(process, thread, Cause.LOADING), Outlook.WORKING)
        if is_trainer and process.is_in_collective:
            return self._judge.in_collective(thread)
        # Our loader reads /proc while it waits, and without frames that would pass for work.
        is_reading = thread.used.bytes_read and (thread.places or not process.counts_batches)
        if phase in (Phase.WAITING, Phase.CLOSING):
            self.suspects.update(self._delivery.awaited(thread))
            if trail := self._delivery.trail(thread):
                return trail
        elif thread.is_busy or is_reading:
            return self._judge.at_work(thread)
        elif is_trainer and not thread.places and (trail := self._delivery.without_frames(thread)):
            return trail
        own = self._judge.waiting(thread)
        if own.outlook in (Outlook.WORKING, Outlook.HOPELESS):
            return own
        return self._through(thread, own) if own.cause in _NAMED else self._by_guess(thread, own)

    def _follow_process(self, process: Process) -> Trail | None:
        """We don't know which of its threads is awaited."""
        if not (main := process.main):
            return None
        trail = self.follow(main)
        others = [] if trail.cause is Cause.STOPPED else main.siblings
        best = mildest([trail, *map(self.follow, others)]) or trail
        if best.outlook <= Outlook.MAY_END:
            return best
        return dataclasses.replace(trail, outlook=best.outlook)

    def _eased(self, own: Trail, other: Trail) -> Trail:
        """What it waits for is not stuck, and so it gets longer, or for ever."""
        is_open_ended = other.outlook <= Outlook.MAY_END and not other.overdue_after
        limit = 0 if is_open_ended or not own.overdue_after else self._judge.long
        return Trail.at(own.links[0], Outlook.MAY_END, limit)

    def _guesses(self, thread: Thread) -> list[Trail]:
        process, wait = thread.process, thread.block.wait
        if wait is Wait.SLEEP and thread.is_still:
            return []
        others = [child for child in self._watch.children_of(process) if child.role == "other"]
        if wait is Wait.PROCESS:
            others = [p for p in self._watch.members.values() if p.program.is_python]
            others = [p for p in others if p.main and p.main.block.wait is not wait]
        found = [self._follow_process(other) for other in others if not other.is_idle]
        trails = [*map(self.follow, thread.siblings), *filter(None, found)]
        return [trail for trail in trails if not trail.links[0].is_repeat]

    def _by_guess(self, thread: Thread, own: Trail) -> Trail:
        """A lock does not name its holder, so others can only show that it is not stuck."""
        link, guesses = own.links[0], self._guesses(thread)
        firsts = [(first, guess) for guess in guesses if (first := guess.links[0].thread)]
        for first, guess in firsts:
            is_vital = first.has_gil or first.place.phase in places.FOR_DATA
            if is_vital and first.process is thread.process:
                return guess.after(link)
        if (best := mildest(guesses)) and best.outlook is Outlook.WORKING:
            return best.after(link)
        if best and best.outlook is Outlook.MAY_END:
            own = self._eased(own, best)
        telling = [guess for first, guess in firsts if places.has_users_frame(first.place)]
        if shown := max(telling, key=lambda guess: guess.outlook, default=None):
            return dataclasses.replace(own, links=(link, *shown.links), cause=shown.cause)
        return own

    def _counterpart_ids(self, thread: Thread) -> list[int]:
        proc, pid = self._watch.proc, thread.process.pid
        if path := thread.place.lock_file:
            folder = proc.link(f"{pid}/cwd") or ""
            return peers.holders_of(proc, pid, os.path.normpath(os.path.join(folder, path)))
        return blocking.counterparts_of(proc, pid, thread.block)[:_MAX_COUNTERPARTS]

    def _counterpart(self, waiter: Thread, pid: int) -> Trail | None:
        if pid == os.getpid() or not (other := self._watch.process(pid)):
            return None
        if other is waiter.process:
            return mildest(map(self.follow, waiter.siblings))
        if not other.is_idle:
            return self._follow_process(other)
        self.suspects.add(other)
        if waiter.block.wait is Wait.CHILD and other.role == "worker":
            return Trail.at(Link(other, other.main, Cause.NOT_EXITING), Outlook.HOPELESS)
        return None

    def _through(self, thread: Thread, own: Trail) -> Trail:
        link, ids = own.links[0], self._counterpart_ids(thread)
        is_alone = thread.is_still and not thread.siblings
        if link.cause is Cause.FILE_LOCK and thread.process.pid in ids and is_alone:
            return judging.deadlock(link)
        trails = [trail for pid in ids if (trail := self._counterpart(thread, pid))]
        if link.cause is Cause.PIPE:  # a fork has its parent's pipes, whether it uses them or not
            trails = [trail for trail in trails if not trail.links[0].is_repeat]
        if not (other := mildest(trails)):
            # A thread or a child may be about to open the pipe, or to answer.
            helpers = [] if link.cause is Cause.FILE else self._guesses(thread)
            busy = [guess for guess in helpers if guess.cause is Cause.WORKING]
            return self._eased(own, busy[0]) if busy else own
        is_member = other.links[0].process.pid in self._watch.members
        # What a server does for others says nothing of our request.
        is_server = (
            link.cause is Cause.SOCKET and not is_member and other.cause is not Cause.WORKING
        )
        if other.outlook is Outlook.HOPELESS or (other.outlook is Outlook.WORKING and is_member):
            own = own.with_outlook(other.outlook)
        elif other.outlook < Outlook.OVERDUE and not is_server:
            own = self._eased(own, other)
        is_decisive = other.cause in _DECISIVE or other.links[0].process.role == "worker"
        cause = other.cause if is_decisive else own.cause
        return dataclasses.replace(own, links=(link, *other.links), cause=cause)
