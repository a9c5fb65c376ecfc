"""Samples that crash their worker, block it, or can't be delivered."""

import ctypes
import os
from typing import NoReturn

from loaderproof.faults.recipe import IN_SAMPLE, Recipe
from loaderproof.faults.signals import kill
from loaderproof.faults.targets import await_halt, require
from loaderproof.faults.waits import AWAIT_QUIET
from loaderproof.model.action import Inside, InsideAction, Visitor
from loaderproof.model.events import Fault
from loaderproof.model.job import Job


class InWorker(InsideAction):
    may_end_any_worker = False
    fatal_how = ""  # if the worker dies of it, and so can't say that it has landed

    def inject(self, job: Job, visitor: Visitor) -> None:
        victims = require(job, "self", visitor)
        if self.fatal_how:
            job.record(Fault(f"worker (pid {visitor.pid}) {self.fatal_how}", (visitor.pid,)))
        super().inject(job, visitor)
        await_halt(job, victims if self.fatal_how else ())


class Segfault(InWorker):
    fatal_how = "segfaults"

    def perform(self, inside: Inside) -> None:
        ctypes.string_at(0)


class ExitWorker(InWorker):
    fatal_how = "calls os._exit(3)"

    def perform(self, inside: Inside) -> None:
        os._exit(3)


class RaiseError(InWorker):
    fails_a_sample = True

    def perform(self, inside: Inside) -> None:
        inside.tell(Fault("a sample raises ValueError"))
        raise ValueError("this sample is damaged")


class Unpicklable(InWorker):
    fails_a_sample = True

    def perform(self, inside: Inside) -> None:
        class Tag(str):  # a string, so that collation passes it on
            def __reduce_ex__(self, protocol: object) -> NoReturn:
                inside.tell(Fault("a sample refuses to be pickled"))
                raise OSError("this sample can't be pickled")

        inside.sample["tag"] = Tag()


class HogGil(InWorker):
    def perform(self, inside: Inside) -> None:
        pause = ctypes.PyDLL(None).pause  # PyDLL keeps the GIL
        inside.tell(Fault(f"worker (pid {os.getpid()}) blocks while it holds the GIL"))
        while True:
            pause()


RECIPES = [
    Recipe("the worker segfaults", IN_SAMPLE, (Segfault(),), 2, "death"),
    Recipe("the worker exits", IN_SAMPLE, (ExitWorker(),), 2, "death"),
    Recipe("every worker exits", IN_SAMPLE, (ExitWorker(),), effect="harm", always=True),
    Recipe("the dataset raises", IN_SAMPLE, (RaiseError(),), effect="harm"),
    Recipe("the sample can't be pickled", IN_SAMPLE, (Unpicklable(),), effect="harm"),
    Recipe(
        "the worker hangs with the GIL, and the trainer is killed",
        IN_SAMPLE,
        (HogGil(), AWAIT_QUIET, kill("trainer")),
        effect="ending",
    ),
]
