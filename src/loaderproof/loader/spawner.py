"""Starts workers under the spawn and forkserver start methods.

multiprocessing would write the dataset into the child's pipe, and block for ever if the child died
before it had read it all. So the child gets only descriptors, and the job follows on its channel.
The first pickle is kept, so that a replacement sees the dataset as it was when iteration began.
"""

import contextlib
import dataclasses
import functools
import io
import multiprocessing
import multiprocessing.connection
import os
import signal
import socket
from collections.abc import Iterator
from multiprocessing import context, forkserver, reduction, resource_tracker
from multiprocessing.process import BaseProcess
from typing import Any

import torch

from loaderproof.linux import descriptors, lifeline
from loaderproof.loader import launching, wire, worker
from loaderproof.loader.job import Job
from loaderproof.loader.launching import Child
from loaderproof.loader.noticeboard import Noticeboard
from loaderproof.loader.stats import log

_SERVER_IS_GONE = 255  # the exit code that multiprocessing then gives workers that still live

_inherited: list[int] = []  # in a worker, while it unpickles its job


@dataclasses.dataclass(frozen=True)
class _InheritedFd:
    position: int

    def detach(self) -> int:
        return os.dup(_inherited[self.position])


class _PickledJob:
    """Stands in for the process being spawned, without which locks and queues refuse to pickle."""

    DupFd = _InheritedFd

    def __init__(self, job: Job) -> None:
        self.fds: dict[int, object] = {}
        # Some are made just for the pickle, such as a generator's state, and own their descriptor.
        storages = self._storages = list[object]()
        file = io.BytesIO()
        pickler: Any = reduction.ForkingPickler(file, 5)
        reduce_storage = pickler.dispatch_table[torch.UntypedStorage]

        def keep_and_reduce(storage: object) -> object:
            storages.append(storage)
            return reduce_storage(storage)

        pickler.dispatch_table[torch.UntypedStorage] = keep_and_reduce
        context.set_spawning_popen(self)  # type: ignore[arg-type]
        try:
            pickler.dump(job)
        finally:
            context.set_spawning_popen(None)
        self.data = file.getvalue()

    def duplicate_for_child(self, fd: int) -> int:
        self.fds[fd] = descriptors.identity(fd)
        return list(self.fds).index(fd)

    @property
    def is_intact(self) -> bool:
        return all(descriptors.identity(fd) == identity for fd, identity in self.fds.items())


def _receive_fd(wrapper: Any) -> int:
    fd: int = wrapper.detach()
    os.set_inheritable(fd, False)
    return fd


@dataclasses.dataclass(frozen=True)
class _Passed:
    """Arrives in the child as a descriptor."""

    fd: int

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive_fd, (reduction.DupFd(self.fd),)


def _receive_job(fds: list[int], channel: wire.Channel) -> Job:
    _inherited[:] = fds
    try:
        job: Any = channel.receive()
        return job  # type: ignore[no-any-return]
    finally:
        while _inherited:
            os.close(_inherited.pop())


def _run(
    worker_id: int,
    ends: list[int],
    board: tuple[int, int | None],
    fds: list[int],
    signals: worker.TrainerSignals,
) -> None:
    channel, line = (socket.socket(fileno=fd) for fd in ends)
    get_job = functools.partial(_receive_job, fds)
    worker.run(get_job, worker_id, (channel, line), Noticeboard(*board), signals)


@contextlib.contextmanager
def _allowed_children() -> Iterator[None]:
    """A daemonic process may have none, lest they outlive it. The lifeline sees to that."""
    me = multiprocessing.current_process()
    was_daemon, me.daemon = me.daemon, False
    try:
        yield
    finally:
        me.daemon = was_daemon


class Spawner(launching.Launcher):
    def __init__(self, job: Job, board: Noticeboard, start_context: Any) -> None:
        self._job = job
        self._board = board
        self._context = start_context
        self._uses_server = start_context.get_start_method() == "forkserver"
        self._original: _PickledJob | None = None
        self._launches = 0
        self._running: dict[Child, BaseProcess] = {}

    def prepare_job(self) -> _PickledJob:
        original = self._original
        if original and self._launches >= self._job.workers:
            if original.is_intact:
                return original
            log.warning(
                "The dataset has closed a descriptor since iteration began, so a replacement "
                "worker gets the dataset as it is now."
            )
        # Once for each worker, as in torch: pickling a shared tensor counts a reference.
        pickled = _PickledJob(self._job)
        if original and pickled.data == original.data:
            pickled.data = original.data
        elif not (original and original.is_intact):
            self._original = pickled
        return pickled

    def launch(
        self, worker_id: int, ends: tuple[socket.socket, socket.socket], prepared: object
    ) -> tuple[Child, bytes]:
        assert isinstance(prepared, _PickledJob)
        self._launches += 1
        signals, file = worker.TrainerSignals.now(), self._board.file
        arguments = (
            worker_id,
            [_Passed(end.fileno()) for end in ends],
            (self._board.workers, file and _Passed(file.fileno())),
            [_Passed(fd) for fd in prepared.fds],
            signals,
        )
        process = self._context.Process(target=_run, args=arguments, daemon=True)
        try:
            self._start(process, signals)
        except (OSError, EOFError) as error:
            return Child(failure=f"could not be started ({error})"), b""
        child = Child(process.pid)
        self._running[child] = process
        # Or the exit of this process, or of any fork of it, would send SIGTERM and wait for ever.
        getattr(multiprocessing.process, "_children", set()).discard(process)
        with contextlib.suppress(ProcessLookupError):
            lifeline.arm(ends[1], process.pid)
        return child, prepared.data

    def _start(self, process: BaseProcess, signals: worker.TrainerSignals) -> None:
        resource_tracker.ensure_running()  # these two must not inherit the mask
        if self._uses_server:
            forkserver.ensure_running()
        # Until the child has imported the main module, it has no handlers for them.
        signal.pthread_sigmask(signal.SIG_BLOCK, signals.not_for_workers)
        try:
            with _allowed_children():
                process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, signals.mask)

    def _sentinels_ready(self, seconds: float) -> list[Any]:
        return multiprocessing.connection.wait(
            [p.sentinel for p in self._running.values()], seconds
        )

    def read_news(self) -> None:
        ready = self._sentinels_ready(0)
        for child, process in list(self._running.items()):
            code = process.exitcode
            if self._uses_server:
                child.is_watched = code != _SERVER_IS_GONE
            elif code is None and process.sentinel in ready:
                child.is_watched = _is_our_child(process)  # something else may have reaped it
            child.exitcode = code if child.is_watched else None
            if child.has_ended or not child.is_watched:
                del self._running[child]
                with contextlib.suppress(ValueError):
                    process.close()

    def await_news(self) -> None:
        self._sentinels_ready(launching.NEWS_SECONDS)
        self.read_news()

    def close(self) -> None:
        for child in list(self._running):  # their lifelines have been cut
            self.await_end(child)
        self.alive = False
        self._original = None


def _is_our_child(process: BaseProcess) -> bool:
    try:
        os.waitid(os.P_PID, process.pid or 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
