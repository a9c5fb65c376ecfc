"""What a script needs beside its supervisor to hit a sweep's system call. Scripts carry this."""

import contextlib
import os
from dataclasses import dataclass
from typing import Any

from loaderproof.harness.inject.tracer import Tracer
from loaderproof.model.action import Action, Visitor
from loaderproof.model.schedule import Pinpoint
from loaderproof.standalone.supervisor import Job


class TracedJob(Job):
    """Its tracer has to collect every child that ends, the trainer too."""

    _status: int | None = None

    @property
    def status(self) -> int | None:
        with contextlib.suppress(ChildProcessError):
            end = os.waitid(os.P_PID, self.trainer, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if self._status is None and end and end.si_code != os.CLD_TRAPPED:
                self._status = end.si_status * (1 if end.si_code == os.CLD_EXITED else -1)
        return self._status

    def leave_waiting_to(self, thread: int) -> None:
        """Nothing else here collects a child."""

    def collect(self, pid: int, flags: int) -> tuple[int, int]:
        _ = self.status  # while it can still be read
        return os.waitpid(pid, flags)


@dataclass(frozen=True)
class TraceCalls(Action):
    pinpoint: Pinpoint
    needs = "ptrace"

    def inject(self, job: Any, visitor: Visitor) -> None:
        Tracer(job, job, self.pinpoint, f"{job.folder}/lines").start()
