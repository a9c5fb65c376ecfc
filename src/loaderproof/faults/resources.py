"""Too little of something: descriptors, shared memory, or a temporary folder."""

import os
import resource
import shutil
import tempfile
from dataclasses import dataclass

from loaderproof.faults.recipe import IN_STEP, Recipe
from loaderproof.model.action import Action, Inside, InsideAction, NotLandedError, Visitor
from loaderproof.model.events import Absent, Fault, Missed, Unavailable
from loaderproof.model.job import Job

LONG_NAME = "long" * 40  # a socket's path is limited to 107 bytes
_MAX_DESCRIPTORS = 4096


@dataclass(frozen=True)
class LowerLimit(Action):
    name: str  # as in RLIMIT_NOFILE
    amount: int

    def inject(self, job: Job, visitor: Visitor) -> None:
        try:
            resource.prlimit(visitor.pid, getattr(resource, self.name), (self.amount, self.amount))
        except (OSError, ValueError) as error:
            raise NotLandedError(Unavailable(f"{self.name} can't be set: {error}")) from error
        job.record(Fault(f"{self.name} is lowered to {self.amount}"))

    def strands_files(self) -> bool:
        return self.name == "RLIMIT_FSIZE"


@dataclass(frozen=True)
class ShrinkShm(Action):
    size: int
    needs = "namespaces"

    def inject(self, job: Job, visitor: Visitor) -> None:
        job.mount("tmpfs", "/dev/shm", f"size={self.size}")
        job.record(Fault(f"/dev/shm shrinks to {self.size} bytes"))


class RemoveTmpdir(Action):
    def inject(self, job: Job, visitor: Visitor) -> None:
        shutil.rmtree(job.tmpdir, ignore_errors=True)  # the subject may be removing its files too
        job.record(Fault("TMPDIR is removed"))


class LengthenTmpdir(InsideAction):
    def perform(self, inside: Inside) -> None:
        os.mkdir(path := os.path.join(tempfile.gettempdir(), LONG_NAME))
        os.environ["TMPDIR"] = tempfile.tempdir = path
        inside.tell(Fault(f"TMPDIR is {len(path)} characters long"))


def _use_up_descriptors(inside: Inside, who: str) -> None:
    try:
        for _ in range(_MAX_DESCRIPTORS):
            inside.cleanup.callback(os.close, os.open(os.devnull, os.O_RDONLY))
    except OSError:
        inside.tell(Fault(f"{who} has no descriptor left"))
    else:
        inside.tell(Missed(f"{_MAX_DESCRIPTORS} descriptors did not fill the table"))


class FillDescriptors(InsideAction):
    def perform(self, inside: Inside) -> None:
        _use_up_descriptors(inside, "the trainer")


class StarveNextFork(InsideAction):
    def perform(self, inside: Inside) -> None:
        due = [True]

        def starve() -> None:
            if due:
                due.clear()
                resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
                _use_up_descriptors(inside, f"fork {os.getpid()}")

        os.register_at_fork(after_in_child=starve, after_in_parent=due.clear)
        inside.cleanup.callback(lambda: due and inside.tell(Absent("it starts no process by fork")))


RECIPES = [
    Recipe(
        "the trainer uses up its descriptors",
        IN_STEP,
        (LowerLimit("RLIMIT_NOFILE", 128), FillDescriptors()),
        2,
        "harm",
        unfair_habits=("event-loop",),  # asyncio prints a traceback for a loop that it can't make
    ),
    Recipe(
        "the trainer may make no file over 64 KiB",
        IN_STEP,
        (LowerLimit("RLIMIT_FSIZE", 65536),),
        effect="harm",
    ),
    Recipe("/dev/shm shrinks", IN_STEP, (ShrinkShm(4096),), effect="harm"),
    Recipe("TMPDIR is removed", IN_STEP, (RemoveTmpdir(),), effect="harm"),
]
