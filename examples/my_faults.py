"""A fault and a checker of your own: ``loaderproof check --extend examples.my_faults``."""

import re
import signal

from loaderproof.faults import (
    Absent,
    Action,
    Batch,
    Error,
    Fault,
    Finding,
    Log,
    NotLandedError,
    Outcome,
    Recipe,
    WorkerStarted,
    after_batch,
    scenario,
)


class KillLargestWorker(Action):
    """What the kernel does when a job runs out of memory."""

    def inject(self, job, visitor):
        def size(process):
            found = re.search(rb"VmRSS:\s+(\d+)", job.read(f"{process.pid}/status"))
            return int(found[1]) if found else 0

        workers = [process for process in job.processes() if process.pid in job.workers]
        if not workers:
            raise NotLandedError(Absent("it has no worker process"))
        victim = max(workers, key=size)
        job.record(Fault(f"the largest worker, {victim.pid}, is killed", (victim.pid,), "SIGKILL"))
        job.send(victim, signal.SIGKILL)


def death_is_reported(history):
    """Recovering is fine, but whoever runs the job must hear that a worker has died."""
    workers = {worker.pid for worker in history.of(WorkerStarted)}
    for fault in history.of(Fault):
        went_on = sum(batch.time > fault.time for batch in history.of(Batch)) > 8
        is_death = fault.signal == "SIGKILL" and workers.intersection(fault.victims)
        if is_death and went_on and not history.of(Log, Error):
            yield Finding(Outcome.UNLIKE_TORCH, "a worker died in silence", kind="silence")


SCENARIOS = [
    scenario(
        "mine/out-of-memory", "The largest worker is killed", after_batch(5, KillLargestWorker())
    )
]
RECIPES = [Recipe("the largest worker is killed", ("step",), (KillLargestWorker(),), 50, "death")]
CHECKERS = [death_is_reported]
