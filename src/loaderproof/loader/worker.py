"""A worker process: takes orders, and sends what its dataset answers."""

import contextlib
import dataclasses
import errno
import os
import signal
import socket
from collections.abc import Callable

from loaderproof.linux import lifeline, openmp, sockets
from loaderproof.linux.signals import python_handlers
from loaderproof.loader import compat, wire
from loaderproof.loader.indexed import Indexed
from loaderproof.loader.job import Job
from loaderproof.loader.noticeboard import IDLE, POSITION, RESUMING, TASK, WHOLE_BATCH, Noticeboard
from loaderproof.loader.producing import END, Producer
from loaderproof.loader.streams import Stream

# Meant for the trainer, though they reach the whole group.
_FOR_THE_TRAINER = {signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2}
# A dataset may time its own samples with a handler that was installed before the fork.
_TIMERS = {signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF}
_MAX_UNCHECKED_BATCHES = 16


@dataclasses.dataclass(frozen=True)
class TrainerSignals:
    mask: set[int]
    not_for_workers: set[int]

    @classmethod
    def now(cls) -> "TrainerSignals":
        handled = set(python_handlers())
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        return cls(mask, (handled | _FOR_THE_TRAINER) - {signal.SIGCHLD})

    def shed(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for number in self.not_for_workers:
            if number not in _TIMERS or not callable(signal.getsignal(number)):
                # Not SIG_IGN, which the dataset's own subprocesses would inherit.
                signal.signal(number, lambda *_: None)
                signal.siginterrupt(number, False)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.mask)


class _Unusable:
    """In place of a dataset that could not be set up. A stream of errors would never end."""

    def __init__(self, producer: Producer, error: BaseException, iterable: bool) -> None:
        self._producer = producer
        self._error = error
        self._iterable = iterable
        self._told_in = -1

    def resume(self, start: wire.Start) -> wire.Ready:
        return wire.Ready(wire.RESUMED, "")

    def answer(self, request: wire.Request) -> wire.Answer:
        is_over, self._told_in = self._iterable and self._told_in == request.epoch, request.epoch
        product = END if is_over else self._producer.failure(self._error)
        return product.kind, product.parcel, {}, []


class _Worker:
    def __init__(
        self,
        get_job: Callable[[wire.Channel], Job],
        worker_id: int,
        channel: wire.Channel,
        whereabouts: memoryview,
    ) -> None:
        self._channel = channel
        self._whereabouts = whereabouts
        start: wire.Start = channel.receive()
        self._producer = Producer(worker_id, start.use_slabs)
        self._source: Indexed | Stream | _Unusable
        try:
            job = get_job(channel)
            compat.become_worker(job, worker_id)
            if job.init_fn is not None:
                job.init_fn(worker_id)
            self._source = (Stream if job.iterable else Indexed)(job, self._producer, whereabouts)
        except BaseException as error:
            self._source = _Unusable(self._producer, error, start.iterable)
        self._is_unchecked = False
        if start.is_replacement:
            whereabouts[TASK] = RESUMING
            ready = self._source.resume(start)
            channel.send((None, ready))
            while not ready.carries_on:
                channel.receive()  # until the trainer ends this worker
            self._is_unchecked = ready.verdict == wire.RESUMED_UNCHECKED

    def serve(self) -> None:
        if self._is_unchecked:
            self._catch_up_and_check()
        while True:
            self._serve_one()

    def _catch_up_and_check(self) -> None:
        """The check waits for a moment with nothing else to do, but not for long."""
        self._serve_one()
        for _ in range(_MAX_UNCHECKED_BATCHES - 1):
            if not self._channel.has_more():
                break
            self._serve_one()
        if not self._channel.hung_up:
            assert isinstance(self._source, Indexed)
            self._whereabouts[TASK] = RESUMING
            self._channel.send((None, self._source.check()))

    def _serve_one(self) -> None:
        whereabouts, producer = self._whereabouts, self._producer
        whereabouts[TASK] = IDLE
        order = self._channel.receive(producer.lender.release_spares)
        whereabouts[POSITION] = WHOLE_BATCH
        whereabouts[TASK] = order[0]
        answer = self._source.answer(wire.Request(*order[1:]))
        news, descriptors = producer.lender.finish_batch()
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
            producer.let_go()
            for fd in descriptors:
                os.close(fd)


def run(
    get_job: Callable[[wire.Channel], Job],
    worker_id: int,
    channel: wire.Channel,
    line: socket.socket,
    board: Noticeboard,
    signals: TrainerSignals,
) -> None:
    """Serve until the trainer hangs up."""
    openmp.remove_own_file()
    if not lifeline.arm(line, os.getpid()):
        return
    sockets.adopt(channel.socket, line)
    signals.shed()
    board.offer_stack(worker_id)
    with contextlib.suppress(EOFError, ConnectionError):
        _Worker(get_job, worker_id, channel, board.of(worker_id)).serve()
    sockets.leave_to_exit(line)  # its hang-up tells the trainer that the process is gone
