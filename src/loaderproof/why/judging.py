"""Judges a thread by itself, before anything is known of those that it waits for.

A few seconds can't tell a slow read from one that never returns. So a wait is hopeless only if
nothing that runs could end it, and overdue only once it has outlasted the user's patience. In doubt
the outlook is the milder one. docs/why.md has these rules as a table.
"""

import math

from loaderproof.linux import blocking
from loaderproof.linux.blocking import Wait
from loaderproof.why import places
from loaderproof.why.lasting import Ages
from loaderproof.why.places import Phase
from loaderproof.why.trails import Cause, Link, Outlook, Trail
from loaderproof.why.watched import HALTS, THREADS, Thread
from loaderproof.why.watching import Watch

TRANSFERS = (Wait.FILE, Wait.PIPE, Wait.SOCKET)
# Multiples of the patience, for what healthy code also does at length.
_SPINNING, _LONG = 2, 10
_CAUSES = {
    **dict.fromkeys(HALTS, Cause.STOPPED),
    **dict.fromkeys(THREADS, Cause.THREAD),
    Wait.PROCESS: Cause.SHARED_LOCK,
    Wait.SLEEP: Cause.SLEEPING,
    Wait.SIGNAL: Cause.SLEEPING,
    Wait.FILE: Cause.FILE,
    Wait.PIPE: Cause.PIPE,
    Wait.PIPE_PARTNER: Cause.PIPE,
    Wait.SOCKET: Cause.SOCKET,
    Wait.FILE_LOCK: Cause.FILE_LOCK,
    Wait.CHILD: Cause.CHILD,
}


def deadlock(link: Link) -> Trail:
    """Within one process."""
    is_inherited = link.process.stat.is_fork and link.process.role == "worker"
    cause = Cause.INHERITED_LOCK if is_inherited else Cause.DEADLOCK
    return Trail.at(link._replace(cause=cause), Outlook.HOPELESS)


def _lacks_its_thread(thread: Thread) -> bool:
    process = thread.process
    others = [t for t in process.threads.values() if t is not thread]
    is_alone = all(t.place.phase in (Phase.FEEDING, Phase.SERVING) for t in others)
    is_forked_worker = process.role == "worker" and process.stat.is_fork
    return is_forked_worker and is_alone and places.waits_on_threading(thread.place.frames)


class Judge:
    def __init__(self, watch: Watch, patience: float) -> None:
        self._proc, self._patience = watch.proc, patience
        self.long = _LONG * patience
        self.ages = Ages(watch)

    def link(self, thread: Thread, cause: Cause | None = None) -> Link:
        block, process = thread.block, thread.process
        seconds = self.ages.of_wait(thread) if thread.is_still else self.ages.of_sample(thread)
        target = blocking.target_of(self._proc, process.pid, block)
        return Link(
            process, thread, cause or _CAUSES.get(block.wait, Cause.UNKNOWN), seconds, target
        )

    def at_work(self, thread: Thread) -> Trail:
        process, used = thread.process, thread.used
        link = Link(process, thread, Cause.WORKING, self.ages.of_sample(thread))
        if thread.has_changed or used.bytes_read or used.page_faults or not thread.places:
            is_endless = process.role == "worker" and link.seconds >= self.long
            return Trail.at(link, Outlook.MAY_END if is_endless else Outlook.WORKING)
        if thread.has_gil:
            link = link._replace(cause=Cause.SPINNING)
            return Trail.at(link, Outlook.UNSURE, _SPINNING * self._patience)
        # One long call of native code. It may be computing, or spinning until a GPU answers.
        seconds = self.ages.without_batch(process) if process.role == "trainer" else link.seconds
        return Trail.at(link, Outlook.WORKING if seconds < self._patience else Outlook.MAY_END)

    def in_collective(self, thread: Thread) -> Trail:
        link = self.link(thread, Cause.COLLECTIVE)
        if any(other.is_busy for other in thread.process.threads.values()):
            return Trail.at(link, Outlook.MAY_END)
        return Trail.at(link, Outlook.UNSURE, self._patience if thread.is_still else 0)

    def waiting(self, thread: Thread) -> Trail:
        return self._in_one_call(thread) if thread.is_still else self._in_call_after_call(thread)

    def _in_one_call(self, thread: Thread) -> Trail:
        process, block, link = thread.process, thread.block, self.link(thread)
        is_all_still = all(other.is_still for other in process.threads.values())
        if is_all_still and blocking.deadlock_mark(self._proc, process.pid):
            return deadlock(link)
        if block.wait is Wait.SLEEP and block.limit >= self.long and thread is process.main:
            return Trail.at(link, Outlook.HOPELESS)
        if block.wait is Wait.OTHER and block.limit < math.inf:
            return Trail.at(link, Outlook.UNSURE)
        if _lacks_its_thread(thread):
            link = link._replace(cause=Cause.DROPPED_THREAD)
        if block.limit < math.inf and block.wait not in TRANSFERS:
            return Trail.at(link, Outlook.MAY_END, self.long)
        is_flush = block.wait is Wait.FILE and not block.reads  # of a checkpoint, perhaps
        return Trail.at(link, Outlook.UNSURE, self.long if is_flush else self._patience)

    def _in_call_after_call(self, thread: Thread) -> Trail:
        block, link = thread.block, self.link(thread)
        # More often than its time limit explains, so something has come.
        is_woken = (
            block.limit == math.inf or (thread.used.sleeps - 1) * block.limit > 2 * thread.span
        )
        if is_woken and block.wait is Wait.SOCKET:  # whose bytes the kernel does not count
            return Trail.at(link._replace(cause=Cause.WORKING), Outlook.WORKING)
        if block.wait in TRANSFERS or (is_woken and block.wait is not Wait.SLEEP):
            return Trail.at(link, Outlook.MAY_END)
        if path := thread.place.lock_file:
            link = link._replace(cause=Cause.FILE_LOCK, target=path)
            return Trail.at(link, Outlook.UNSURE, self._patience)
        link = link._replace(cause=Cause.POLLING)
        if thread.has_changed or not thread.places:
            return Trail.at(link, Outlook.MAY_END if thread.has_changed else Outlook.UNSURE)
        if _lacks_its_thread(thread):
            link = link._replace(cause=Cause.DROPPED_THREAD)
            return Trail.at(link, Outlook.UNSURE, _SPINNING * self._patience)
        return Trail.at(link, Outlook.UNSURE, self.long)
