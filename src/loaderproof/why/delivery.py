"""Where the batch is that a trainer waits for: being made, on its way, or lost."""

import math
from collections.abc import Callable, Sequence

from loaderproof.linux.blocking import Wait
from loaderproof.why import places
from loaderproof.why.judging import Judge
from loaderproof.why.places import Phase
from loaderproof.why.trails import Cause, Link, Outlook, Trail, mildest
from loaderproof.why.watched import HALTS, Process, Thread
from loaderproof.why.watching import Watch


class Delivery:
    def __init__(self, watch: Watch, judge: Judge, follow: Callable[[Thread], Trail]) -> None:
        self._watch, self._judge, self._follow = watch, judge, follow

    def awaited(self, thread: Thread) -> list[Process]:
        """Several, if we can't tell which, or if the trainer has several loaders."""
        number, workers = thread.place.awaited, self._watch.workers_of(thread.process)
        return [worker for worker in workers if number is None or worker.worker in (number, None)]

    def trail(self, thread: Thread) -> Trail | None:
        """From a thread that is inside the loader. None if it is not a worker that holds it up."""
        trainer, link, awaited = thread.process, self._judge.link(thread), self.awaited(thread)
        if trail := self._if_cut_off(thread, link):
            return trail
        makers = [t for worker in awaited for t in worker.makers] + self._starting(trainer)
        if trail := mildest(map(self._follow, makers)):
            return trail.after(link)
        if dead := [worker for worker in awaited if worker.exit_code]:  # which torch will notice
            return Trail.at(Link(dead[0], None, Cause.DEAD), Outlook.MAY_END).after(link)
        return self._if_lost(thread, link, [worker.main for worker in awaited if worker.main])

    def _if_cut_off(self, thread: Thread, link: Link) -> Trail | None:
        """torch has no time limit on a batch that it has begun to receive, from any worker."""
        if not (thread.is_still and thread.block.limit == math.inf):
            return None
        # torchdata gives its workers no name, so one that has no frames is only a fork to us.
        children = self._watch.children_of(thread.process)
        forks = [child for child in children if child.role == "other" and child.stat.is_fork]
        for worker in self._watch.workers_of(thread.process) + forks:
            if worker.exit_code and link.cause is Cause.PIPE:
                return Trail.at(Link(worker, None, Cause.DEAD), Outlook.HOPELESS).after(link)
            if worker.main and worker.main.block.wait in HALTS:
                return self._follow(worker.main).after(link)
        return None

    def _starting(self, trainer: Process) -> list[Thread]:
        """New interpreters, which will be workers or fork them."""
        helpers = [child for child in self._watch.children_of(trainer) if child.role == "helper"]
        children = [c for parent in (trainer, *helpers) for c in self._watch.children_of(parent)]
        return [child.main for child in children if child.main and child.is_starting]

    def _if_lost(self, thread: Thread, link: Link, idle: Sequence[Thread]) -> Trail | None:
        trainer, place = thread.process, thread.place
        carriers = [t for t in thread.siblings if places.may_carry_batches(t.place)]
        if any(carrier.is_busy for carrier in (thread, *carriers)):
            return Trail.at(link._replace(cause=Cause.WORKING), Outlook.WORKING)
        known = [t for t in carriers if t.places and not places.polls_queue(t.place)]
        if held := mildest(map(self._follow, known)):
            return held.after(link)
        if not (idle and place.phase is Phase.WAITING and places.polls_queue(place)):
            return None
        unsent = self._judge.ages.without_batch(trainer, *(worker.process for worker in idle))
        lost = Link(idle[0].process, idle[0], Cause.LOST_BATCH, max(unsent, idle[0].span))
        is_quiet = not any(t.used.bytes_read for t in (thread, *carriers, *idle))
        is_sure = is_quiet and all(map(self._watch.has_seen_enough_of, idle))
        return Trail.at(lost, Outlook.HOPELESS if is_sure else Outlook.MAY_END).after(link)

    def without_frames(self, thread: Thread) -> Trail | None:
        """A trainer that polls is taken to wait for its workers."""
        link = self._judge.link(thread)
        is_polling = thread.block.limit < math.inf and thread.block.wait is not Wait.SLEEP
        if not is_polling:
            return self._if_cut_off(thread, link)
        workers = [worker.main for worker in self._watch.workers_of(thread.process) if worker.main]
        trails = list(map(self._follow, workers))
        working = [trail for trail in trails if trail.outlook is Outlook.WORKING]

        def suspicion(trail: Trail) -> tuple[bool, bool, float]:
            # An idle worker polls too. torch's wakes every 5 s, so one that sleeps on is suspect.
            is_known = trail.cause not in (Cause.UNKNOWN, Cause.POLLING)
            return trail.outlook >= Outlook.OVERDUE, is_known, trail.links[0].seconds

        worst = max(working or trails, key=suspicion, default=None)
        return worst.after(link) if worst else None
