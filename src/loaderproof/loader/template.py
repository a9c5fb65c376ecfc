"""Starts workers under the fork start method.

A replacement forked from the trainer would inherit whatever the trainer is in the middle of
(autocast, a changed dataset) and produce other data. So all workers are forked from a template: a
snapshot of the trainer as it was when iteration began, which runs no user code.
"""

import contextlib
import os
import socket
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from loaderproof.linux import lifeline, openmp, signals, sockets
from loaderproof.loader import forking, offsets, wire, worker
from loaderproof.loader.job import Job
from loaderproof.loader.launching import Child, Ends, Helper
from loaderproof.loader.noticeboard import Noticeboard

_COST_OF_LOSS = ", but a replacement would now start from the trainer's present state"


def _prepare_work(job: Job, board: Noticeboard) -> forking.Work:
    trainers = worker.TrainerSignals.now()
    # The workers of a stream may be meant to share its file, each reading what comes next.
    recorded = {} if job.iterable else offsets.record()

    def work(request: tuple[int, bool], ends: Ends, _: object) -> None:
        worker_id, is_first = request
        offsets.separate(recorded, warn=is_first)
        worker.run(lambda _: job, worker_id, wire.Channel(ends[0]), ends[1], board, trainers)

    return work


def _become_template(control: socket.socket, line: socket.socket, work: forking.Work) -> NoReturn:
    status = 1
    try:
        openmp.remove_own_file()
        if lifeline.arm(line, os.getpid()):
            forking.serve(control, work)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


class Template(forking.Client):
    def __init__(self, job: Job, board: Noticeboard) -> None:
        self._is_unused = True
        for stream in (sys.stdout, sys.stderr):  # or each worker would write the buffers again
            with contextlib.suppress(AttributeError, ValueError):
                stream.flush()
        with (
            sockets.lent_pair(socket.SOCK_SEQPACKET) as (control, far_control),
            sockets.lent_pair() as (line, far_line),
        ):
            work = _prepare_work(job, board)
            with signals.blocked():
                pid = sockets.fork_keeping(far_control, far_line)
                if pid == 0:
                    _become_template(far_control, far_line, work)
            lifeline.arm(far_line, pid)
        super().__init__(Helper("template process", pid, line, cost_of_loss=_COST_OF_LOSS), control)

    def launch(self, worker_id: int, ends: Ends, job_fds: Sequence[int]) -> Child:
        is_first, self._is_unused = self._is_unused, False
        return self._request((worker_id, is_first), ends)

    def close(self) -> str | None:
        if self.control.fileno() >= 0:
            self._dismiss()
        return self._end_helper()
