"""Starts workers under the fork start method.

A replacement forked from the trainer would inherit whatever the trainer is in the middle of
(autocast, a changed dataset) and produce other data. So all workers are forked from a template: a
snapshot of the trainer as it was when iteration began, which runs no user code.
"""

import contextlib
import functools
import os
import socket
import sys
import threading
import traceback
from collections.abc import Sequence
from typing import NoReturn

from loaderproof.linux import lifeline, openmp, signals, sockets
from loaderproof.loader.job import Job
from loaderproof.loader.launch import forking, offsets
from loaderproof.loader.launch.launcher import Child, Ends, Helper
from loaderproof.loader.transport.channel import Channel
from loaderproof.loader.transport.status_page import StatusPage
from loaderproof.loader.worker import main, source_of
from loaderproof.loader.worker.handlers import TrainerSignals

_COST_OF_LOSS = ", but a replacement would now start from the trainer's present state"


def _prepare_work(job: Job, page: StatusPage) -> forking.Work:
    trainers = TrainerSignals.now()
    dropped = [t for t in threading.enumerate() if t is not threading.current_thread()]
    recorded = {} if source_of(job).shares_file_offsets else offsets.record()

    def work(request: tuple[int, bool], ends: Ends, _: object) -> None:
        worker_id, is_first = request
        offsets.separate(recorded, warn=is_first)
        main.run(lambda _: job, worker_id, Channel(ends[0]), ends[1], page, trainers, dropped)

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


def _fork_template(job: Job, page: StatusPage, control: socket.socket, line: socket.socket) -> int:
    for stream in (sys.stdout, sys.stderr):  # or each worker would write the buffers again
        with contextlib.suppress(AttributeError, ValueError):
            stream.flush()
    work = _prepare_work(job, page)
    with signals.blocked():
        pid = sockets.fork_keeping(control, line)
        if pid == 0:
            _become_template(control, line, work)
    return pid


class Template(forking.Client):
    def __init__(self, job: Job, page: StatusPage) -> None:
        self._is_unused = True
        pid, control, line = forking.start_helper(functools.partial(_fork_template, job, page))
        super().__init__(Helper("template process", pid, line, cost_of_loss=_COST_OF_LOSS), control)

    def launch(self, worker_id: int, ends: Ends, job_fds: Sequence[int]) -> Child:
        is_first, self._is_unused = self._is_unused, False
        return self._request((worker_id, is_first), ends)

    def close(self) -> str | None:
        if self.control.fileno() >= 0:
            self._dismiss()
        return self._end_helper()
