"""Keeps a program from changing the data that it was given, where no layer lies over it.

A script may well delete a file that it can't read, or download it again.
"""

import errno
import os
from dataclasses import dataclass

from loaderproof.linux.filecalls import CHANGES, OPENS, is_within, opens_to_write, paths_named
from loaderproof.linux.seccomp import Call
from loaderproof.model.action import Action, Visitor
from loaderproof.model.events import Unavailable
from loaderproof.model.job import Job


@dataclass(frozen=True)
class RefuseChanges(Action):
    path: str
    reason: str  # for which it has no layer

    def traps(self) -> list[str]:
        return [*OPENS, *CHANGES]

    def inject(self, job: Job, visitor: Visitor) -> None:
        trap, root = job.calls, os.path.normpath(os.path.join(job.data_folder, self.path))

        def meet(call: Call) -> bool:
            if not (call.name in CHANGES or (call.name in OPENS and opens_to_write(trap, call))):
                return False
            for path in paths_named(trap, call):
                path = os.path.realpath(path) if call.name in (*OPENS, "truncate") else path
                if is_within(path, root):
                    if not job.has(Unavailable):
                        text = f"the program was kept from changing {path}, which has no layer"
                        job.record(Unavailable(f"{text} over it: {self.reason}"))
                    trap.answer(call, -errno.EROFS)
                    return True
            return False

        trap.handlers.append(meet)  # for good, since a program may also tidy up at exit
