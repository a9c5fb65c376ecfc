"""A worker process: takes orders, fetches batches, sends results."""

import contextlib
import errno
import functools
import os
import pickle
import signal
import socket
import traceback
from collections.abc import Iterable
from typing import Any

from loaderproof.linux import lifeline
from loaderproof.loader import compat, diagnose, packing, slabs, sockets, wire
from loaderproof.loader.resume import RandomState

# Meant for the trainer, though they reach the whole group.
_FOR_THE_TRAINER = {signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2}
# A dataset may time its own samples with a handler that was installed before the fork.
_TIMERS = {signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF}


def _shed_trainer_handlers(mask: Iterable[int]) -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number in signal.valid_signals() - _TIMERS:
        if number in _FOR_THE_TRAINER or callable(signal.getsignal(number)):
            # Not SIG_IGN, which the dataset's own subprocesses would inherit.
            signal.signal(number, lambda *_: None)
            signal.siginterrupt(number, False)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class _Worker:
    def __init__(
        self, job: compat.Job, worker_id: int, channel: wire.Channel, whereabouts: memoryview
    ) -> None:
        self._job = job
        self._where = f"in DataLoader worker process {worker_id}"
        self._channel = channel
        self._whereabouts = whereabouts
        start = wire.Start(*channel.receive())
        self._lender = slabs.Lender(start.use_slabs)
        compat.become_worker(job, worker_id)
        compat.replace_tensor_collation(functools.partial(packing.stack_into_slab, self._lender))
        self._init_error = None
        try:
            if job.init_fn is not None:
                job.init_fn(worker_id)
        except BaseException as error:
            self._init_error = self._portable(error)
        self._random = RandomState(job.dataset, job.collate_fn)
        self._random.restore(start.checkpoint)

    def serve(self) -> None:
        while True:
            self._whereabouts[0] = diagnose.IDLE
            order = wire.Order(*self._channel.receive())
            self._whereabouts[1] = diagnose.WHOLE_BATCH
            self._whereabouts[0] = order.number
            self._lender.take_back(order.reusable, order.retired)
            self._answer(order.indices)

    def _fetch(self, indices: Any) -> Any:
        dataset, whereabouts = self._job.dataset, self._whereabouts
        if not self._job.batched:
            whereabouts[1] = 0
            samples = dataset[indices]
        elif getattr(dataset, "__getitems__", None):
            samples = dataset.__getitems__(indices)
        else:
            samples = []
            for whereabouts[1], index in enumerate(indices):
                samples.append(dataset[index])
        whereabouts[1] = diagnose.WHOLE_BATCH
        return self._job.collate_fn(samples)

    def _answer(self, indices: bytes) -> None:
        failure = self._init_error
        if failure is None:
            try:
                batch = self._fetch(pickle.loads(indices))
                parcel = packing.pack(batch, self._lender)
            except BaseException as error:
                failure = self._portable(error)
        if failure is not None:
            self._lender.cancel_loans()
            parcel = packing.pack(failure, self._lender)
        new, lent, dropped = self._lender.finish_batch()
        changes = self._random.changes()
        result = wire.Result(failure is not None, parcel, changes, list(new), lent, dropped)
        try:
            self._channel.send(result, list(new.values()))
        except OSError as error:
            if error.errno != errno.ETOOMANYREFS:
                raise
            # This user has too many descriptors in flight, and nothing has been sent.
            self._lender.enabled = False
            parcel = packing.pack(batch if failure is None else failure, self._lender)
            self._channel.send(result._replace(parcel=parcel, new_slabs=[], lent_slabs=[]))
        finally:
            for fd in new.values():
                os.close(fd)

    def _portable(self, error: BaseException) -> object:
        """The error, in a form that survives the trip and can't pass for the end of the epoch."""
        if isinstance(error, Exception) and not isinstance(error, StopIteration):
            wrapper = compat.wrap_exception(error, self._where)
            with contextlib.suppress(Exception):
                pickle.dumps(wrapper)
                return wrapper
        text = "".join(traceback.format_exception(error))
        return compat.wrap_exception(RuntimeError(f"{type(error).__name__}\n{text}"), self._where)


def run(
    job: compat.Job,
    worker_id: int,
    channel: socket.socket,
    line: socket.socket,
    whereabouts: memoryview,
    signal_mask: Iterable[int],
) -> None:
    """Serve until the trainer hangs up. All signals are blocked on entry."""
    if not lifeline.arm(line, os.getpid()):
        return
    sockets.adopt(channel, line)
    _shed_trainer_handlers(signal_mask)
    with contextlib.suppress(EOFError, ConnectionError):
        _Worker(job, worker_id, wire.Channel(channel), whereabouts).serve()
