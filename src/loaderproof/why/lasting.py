"""For how long something has gone on, also before we came. Each answer is a lower bound."""

import time

from loaderproof.linux.sleeping import SleepClock
from loaderproof.why.places import Phase
from loaderproof.why.watched import Process, Thread
from loaderproof.why.watching import Watch

_UNKNOWN_TURN = 64


class Ages:
    def __init__(self, watch: Watch) -> None:
        self._clock = SleepClock(watch.proc)

    def of_wait(self, thread: Thread) -> float:
        """Of the system call in which it sleeps."""
        if not thread.is_still:
            return 0
        asleep = self._clock.seconds_asleep(thread.process.pid, thread.id)
        return max(min(asleep, thread.process.age), thread.span)

    def without_batch(self, trainer: Process, *workers: Process) -> float:
        """Since the trainer has ordered a batch, or one of these workers has sent one."""
        if starts := [t.place.since for t in trainer.in_phase(Phase.WAITING) if t.place.since]:
            return max(time.monotonic() - max(starts), 0)
        # Each of torch's queues has a thread that runs only when something is put.
        feeders = [t for process in (trainer, *workers) for t in process.in_phase(Phase.FEEDING)]
        is_known = trainer.has_workers and trainer.in_phase(Phase.FEEDING)
        return min(map(self.of_wait, feeders)) if is_known else 0

    def of_sample(self, thread: Thread) -> float:
        """For a thread that does wake. A worker's batch is shared out among its samples so far."""
        worker, place = thread.process, thread.place
        if worker.trainer is None or place.phase is not Phase.LOADING:
            return thread.span
        batch = min(self.without_batch(worker.trainer, worker), worker.age)
        return max(batch / (place.turn or _UNKNOWN_TURN), thread.span)
