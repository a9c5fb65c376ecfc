"""Keeps a program from changing the data that it was given, where no layer lies over it.

A script may well delete a file that it can't read, or download it again.
"""

import errno
import os

from loaderproof.harness.job import TrialJob
from loaderproof.linux.filecalls import CHANGES, OPENS, is_within, opens_to_write, paths_named
from loaderproof.linux.seccomp import Call
from loaderproof.model.events import Unavailable

TRAPS = (*OPENS, *CHANGES)


def refuse_changes(job: TrialJob) -> None:
    def meet(call: Call) -> bool:
        trap = job.calls
        if call.name not in TRAPS or (call.name in OPENS and not opens_to_write(trap, call)):
            return False
        follows_link = call.name in (*OPENS, "truncate")
        for path in paths_named(trap, call):
            path = os.path.realpath(path) if follows_link else path
            for root, reason in job.sandbox.uncovered.items():
                if is_within(path, root):
                    if not job.has(Unavailable):
                        text = f"the program was kept from changing {path}"
                        job.record(Unavailable(f"{text}, which has no layer over it: {reason}"))
                    trap.answer(call, -errno.EROFS)
                    return True
        return False

    if job.sandbox.uncovered:
        job.calls.handlers.append(meet)
