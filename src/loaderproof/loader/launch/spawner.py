"""Starts workers through multiprocessing: under spawn, and under a context of the user's own."""

import contextlib
import dataclasses
import functools
import multiprocessing
import multiprocessing.connection
import os
import socket
import traceback
from collections.abc import Iterator, Sequence
from multiprocessing import forkserver, popen_spawn_posix, reduction
from multiprocessing.process import BaseProcess
from typing import Any

from loaderproof.linux import lifeline, signals
from loaderproof.linux.procfs import ProcFS
from loaderproof.loader.launch import interpreters, job_pickle, tracker
from loaderproof.loader.launch.launcher import NEWS_SECONDS, Child, Ends, Launcher
from loaderproof.loader.transport.channel import Channel
from loaderproof.loader.transport.status_page import StatusPage
from loaderproof.loader.worker import main
from loaderproof.loader.worker.handlers import TrainerSignals

_server: Any = forkserver._forkserver
_SERVER_IS_GONE = 255  # the exit code that multiprocessing then gives workers that still live
_left_behind: list[BaseProcess] = []  # to be reaped by a later launcher


def _receive_fd(wrapper: Any) -> int:
    fd: int = wrapper.detach()
    os.set_inheritable(fd, False)
    return fd


@dataclasses.dataclass(frozen=True)
class _Passed:
    """Pickles as a descriptor that the child inherits."""

    fd: int

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive_fd, (reduction.DupFd(self.fd),)


def _run(
    worker_id: int,
    ends: list[int],
    page: tuple[int, int | None],
    fds: list[int],
    trainers: TrainerSignals,
) -> None:
    interpreters.forget_preset_tempdir()
    channel, line = (socket.socket(fileno=fd) for fd in ends)
    get_job = functools.partial(job_pickle.receive_job, fds)
    main.run(get_job, worker_id, Channel(channel), line, StatusPage.attach(*page), trainers)


@contextlib.contextmanager
def _allowed_children() -> Iterator[None]:
    """multiprocessing forbids a daemon children, which could outlive it. Ours can't."""
    me = multiprocessing.current_process()
    was_daemon, me.daemon = me.daemon, False
    try:
        yield
    finally:
        me.daemon = was_daemon


def _start_even_if_it_dies(process: Any) -> None:
    """multiprocessing forgets a child that dies before it is written to, and never reaps it."""
    try:
        process.start()
    except BrokenPipeError as error:
        owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
        popen = next((o for o in owners if isinstance(o, popen_spawn_posix.Popen)), None)
        if popen is None or not hasattr(popen, "sentinel"):
            raise
        process._popen, process._sentinel = popen, popen.sentinel


class Spawner(Launcher):
    def __init__(self, page: StatusPage, start_context: Any) -> None:
        self._page = page
        self._context = start_context
        self._uses_server = start_context.get_start_method() == "forkserver"
        self._running: dict[Child, BaseProcess] = {}
        self._outputs: dict[Child, interpreters.EarlyOutput] = {}

    def launch(self, worker_id: int, ends: Ends, job_fds: Sequence[int]) -> Child:
        trainers, file = TrainerSignals.now(), self._page.file
        arguments = (
            worker_id,
            [_Passed(end.fileno()) for end in ends],
            (self._page.workers, file and _Passed(file.fileno())),
            [_Passed(fd) for fd in job_fds],
            trainers,
        )
        process = self._context.Process(target=_run, args=arguments, daemon=True)
        try:
            output = self._start(process, trainers)
        except (OSError, EOFError) as error:
            return Child(failure=f"failed ({error})")
        child = Child(process.pid if self._is_worker(process) else None)
        self._running[child], self._outputs[child] = process, output
        # Or the exit of this process, or of any fork of it, would send SIGTERM and wait for ever.
        getattr(multiprocessing.process, "_children", set()).discard(process)
        if child.pid:  # it arms the lifeline itself too, once it has got that far
            with contextlib.suppress(ProcessLookupError):
                lifeline.arm(ends[1], child.pid)
        return child

    def _is_worker(self, process: BaseProcess) -> bool:
        """Whether the pid that it claims is one that we may signal."""
        if not self._uses_server:
            return _is_our_child(process)
        stat = ProcFS().stat(process.pid or 0)
        return stat is not None and stat.parent == _server._forkserver_pid

    def _start(self, process: BaseProcess, trainers: TrainerSignals) -> interpreters.EarlyOutput:
        tracker.descriptor()
        if self._uses_server:
            forkserver.ensure_running()  # which must not inherit the mask
        # Until the child has imported the main module, it has no handlers for them.
        with (
            signals.blocked(trainers.not_for_workers),
            _allowed_children(),
            interpreters.started_quietly(interpreters.READY_AT_MAIN, imports_torch=True) as output,
        ):
            _start_even_if_it_dies(process)
        return output

    def _sentinels_ready(self, seconds: float) -> list[Any]:
        sentinels = [process.sentinel for process in self._running.values()]
        return multiprocessing.connection.wait(sentinels, seconds)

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
                child.output = self._outputs.pop(child, interpreters.EarlyOutput()).close()
                with contextlib.suppress(ValueError):
                    process.close()

    def await_news(self) -> None:
        self._sentinels_ready(NEWS_SECONDS)
        self.read_news()

    def close(self) -> None:
        for child in list(self._running):  # their lifelines have been cut
            self.await_end(child)
        strays = [*_left_behind, *self._running.values()]
        _left_behind[:] = [process for process in strays if process.exitcode is None]
        while self._outputs:
            self._outputs.popitem()[1].close()
        self.alive = False


def _is_our_child(process: BaseProcess) -> bool:
    try:
        os.waitid(os.P_PID, process.pid or 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (OSError, OverflowError, TypeError):  # the last two for what is no pid at all
        return False
    return True
