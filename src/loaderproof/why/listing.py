"""The user's jobs that have loaders."""

import dataclasses

from loaderproof.linux.procfs import ProcFS
from loaderproof.why import places, processes
from loaderproof.why.watching import Watch


@dataclasses.dataclass(frozen=True)
class Listed:
    pid: int
    program: str
    trainers: int
    workers: int
    seconds: float


def jobs_of_user(proc: ProcFS) -> list[Listed]:
    """A loader without workers shows only while it is loading."""
    jobs = {}
    for root in processes.roots_of_user(proc):
        watch = Watch(proc, root)
        watch.look_at_all()
        trainers = [
            t for t in watch.of_role("trainer") if t.has_workers or t.in_phase(*places.FOR_DATA)
        ]
        if trainers and (top := watch.members.get(root.pid)):
            workers, title = len(watch.of_role("worker")), trainers[0].program.title
            # A program that has torch loaded may have started the job. Its root comes first.
            key = tuple(trainer.pid for trainer in trainers)
            jobs[key] = Listed(root.pid, title, len(trainers), workers, round(top.age, 1))
    return list(jobs.values())
