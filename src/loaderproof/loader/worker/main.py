"""A worker process: takes orders, and sends what its dataset answers."""

import contextlib
import errno
import os
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from types import FrameType

from loaderproof.linux import lifeline, malloc, openmp, sockets
from loaderproof.loader.compat import workers as compat
from loaderproof.loader.job import Job
from loaderproof.loader.transport import messages, status_page
from loaderproof.loader.transport.channel import Channel
from loaderproof.loader.transport.status_page import DISMISSED, IDLE, POSITION, TASK, WHOLE_BATCH
from loaderproof.loader.worker import dropped_threads, handlers
from loaderproof.loader.worker.producing import END, Producer
from loaderproof.loader.worker.source import Source
from loaderproof.loader.worker.tries import StartOver, Tries

_MAX_UNCHECKED_BATCHES = 16

GetJob = Callable[[Channel], Job]


class _FailedSource(Source):
    """Answers each request with the error that setting up the dataset raised."""

    def __init__(self, producer: Producer, error: BaseException, once_an_epoch: bool) -> None:
        self._producer, self._error, self._once_an_epoch = producer, error, once_an_epoch
        self._epoch = -1

    def answer(self, request: messages.Request) -> messages.Answer:
        is_over, self._epoch = self._once_an_epoch and self._epoch == request.epoch, request.epoch
        product = END if is_over else self._producer.failure(self._error)
        return product.kind, product.parcel, {}, []


class _Worker:
    def __init__(
        self, get_job: GetJob, worker_id: int, channel: Channel, status: memoryview
    ) -> None:
        self._channel, self._status = channel, status
        source, use_slabs, self._resume = channel.receive()
        self._producer, pid = Producer(worker_id, use_slabs), os.getpid()
        self._holds_freed_memory = False
        tries = None
        try:
            job = get_job(channel)
            tries = Tries(job.options, status, self._tell)
            tries.failures.update(self._resume.failures if self._resume else ())
            compat.become_worker(job, worker_id)
            if job.init_fn is not None:
                job.init_fn(worker_id)
            self.source: Source = source(job, self._producer, status, tries)
            self.source.work_ahead(channel.peek, self._resume.suspects if self._resume else 0)
        except BaseException as error:
            if os.getpid() != pid:  # the sys.exit() of a process that worker_init_fn forked
                raise
            if tries:
                tries.start_over(error, None, "in worker_init_fn")
            # A source that must run out for the epoch to end can't give errors for ever.
            self.source = _FailedSource(self._producer, error, source.can_run_out)

    def _tell(self, notice: messages.Notice) -> None:
        try:
            self._channel.send((None, notice))
        except ConnectionError:  # which would seem to come from the sample
            raise status_page.Dismissed from None

    def serve(self) -> None:
        if self._resume:
            self._take_over()
        while True:
            self._serve_one()

    def _take_over(self) -> None:
        self._status[TASK] = status_page.RESUMING
        ready = self.source.resume(self._resume)
        self._channel.send((None, ready))
        while not ready.carries_on:
            self._channel.receive()  # until the trainer ends this worker
        if ready.verdict == messages.RESUMED_UNCHECKED:
            self._catch_up_and_check()

    def _catch_up_and_check(self) -> None:
        """Serve until no order is waiting, or for a few batches at most, and then check."""
        self._serve_one()
        for _ in range(_MAX_UNCHECKED_BATCHES - 1):
            if not self._channel.has_more():
                break
            self._serve_one()
        if not self._channel.hung_up:
            self._status[TASK] = status_page.RESUMING
            self._channel.send((None, self.source.check()))

    def _give_memory_back(self) -> bool:
        """For each second without work. True if there may be more to give later."""
        if self._holds_freed_memory:
            self._holds_freed_memory = False
            malloc.return_freed_memory()
        return self._producer.lender.release_spares()

    def _serve_one(self) -> None:
        status, producer = self._status, self._producer
        status[TASK] = IDLE
        lender = producer.lender
        order = self._channel.receive(self._give_memory_back if lender.has_slabs else None)
        self._holds_freed_memory = True
        status[POSITION] = WHOLE_BATCH
        status[TASK] = order[0]
        if status[DISMISSED]:
            raise status_page.Dismissed
        answer = self.source.answer(tuple.__new__(messages.Request, order[1:]))
        news, descriptors = lender.finish_batch()
        if descriptors:  # so its batches are large
            malloc.keep_freed_memory()
        try:
            self._channel.send((answer, news), descriptors)
        except OSError as error:
            if error.errno != errno.ETOOMANYREFS:
                raise
            # This user has too many descriptors in flight, and nothing has been sent.
            kind, _, changes, replaced = answer
            answer = kind, producer.repack_without_slabs(), changes, replaced
            self._channel.send((answer, news and ([], [], news[2])))
        finally:
            producer.drop_batch()
            for fd in descriptors:
                os.close(fd)


def _listen(status: memoryview, dropped: Sequence[threading.Thread]) -> None:
    def on_poke(_: int, frame: FrameType | None) -> None:
        if status[TASK] == IDLE:
            return
        if status[DISMISSED]:
            raise status_page.Dismissed
        with contextlib.suppress(Exception):  # it would seem to come from the sample
            if frame and dropped_threads.awaits_dropped_thread(frame, dropped):
                status[status_page.AWAITS_DROPPED_THREAD] = True

    handlers.handle(status_page.POKE_SIGNAL, on_poke)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {status_page.POKE_SIGNAL})
    status[status_page.LISTENS] = True


def run(
    get_job: GetJob,
    worker_id: int,
    channel: Channel,
    line: socket.socket,
    page: status_page.StatusPage,
    signals: handlers.TrainerSignals,
    dropped: Sequence[threading.Thread] = (),
) -> None:
    """Serve until the trainer hangs up. ``dropped`` are the threads that the fork left behind."""
    openmp.remove_own_file()
    if not lifeline.arm(line, os.getpid()):
        return
    sockets.adopt(channel.socket, line)
    signals.apply()
    handlers.give_children_torchs_sigterm()
    page.offer_stack()
    status, worker = page.of(worker_id), None
    try:
        _listen(status, dropped)
        worker = _Worker(get_job, worker_id, channel, status)
        worker.serve()
    except StartOver as wish:
        status[TASK] = IDLE
        with contextlib.suppress(EOFError, ConnectionError):
            channel.send((None, messages.Ready(messages.START_OVER, wish.failure, wish.place)))
            while True:
                channel.receive()  # until the trainer ends this worker
    except (EOFError, ConnectionError, status_page.Dismissed):
        pass
    status[TASK] = IDLE
    if worker:
        worker.source.close()
    sockets.leave_to_exit(line)  # its hang-up tells the trainer that the process is gone
