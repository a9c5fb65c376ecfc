"""The process from which every worker is forked.

A replacement forked from the trainer would inherit whatever the trainer is in the middle of
(autocast, a changed dataset) and produce other data. The template is a snapshot of the trainer as
it was when iteration began. It runs no user code, blocks all signals, and reports on its children.
"""

import array
import contextlib
import gc
import itertools
import multiprocessing
import multiprocessing.popen_fork  # now, or every template would import it anew
import os
import pickle
import signal
import socket
import sys
import time
import traceback
from multiprocessing.process import BaseProcess
from typing import NoReturn

from loaderproof.linux import lifeline, openmp, signals, sockets
from loaderproof.loader import diagnose, launching, offsets, worker
from loaderproof.loader.job import Job
from loaderproof.loader.launching import Child
from loaderproof.loader.noticeboard import Noticeboard

_MESSAGE_BYTES = 4096
_ITSELF = -1  # in place of a child's token


class _Server:
    """The template's own side."""

    def __init__(self, job: Job, board: Noticeboard, control: socket.socket) -> None:
        self._job = job
        self._board = board
        self._control = control
        self.signals = worker.TrainerSignals.now()
        # The workers of a stream may be meant to share its file, each reading what comes next.
        self._offsets = {} if job.iterable else offsets.record()
        self._children: dict[int, BaseProcess] = {}

    def serve(self) -> None:
        gc.freeze()  # the trainer's garbage is the trainer's to finalise
        multiprocessing.current_process().daemon = False  # or it may not have children
        try:
            woken, waker = sockets.pair()
        except OSError as error:
            self._report(_ITSELF, failure=f"could not start ({error.strerror})")
            return
        waker.setblocking(False)
        signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        try:
            with contextlib.suppress(EOFError, ConnectionError):
                while True:
                    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGCHLD})
                    sockets.wait_readable([self._control, woken], None)
                    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
                    with contextlib.suppress(BlockingIOError):
                        woken.recv(_MESSAGE_BYTES, socket.MSG_DONTWAIT)
                    self._report_exits()
                    if sockets.wait_readable([self._control], 0):
                        self._launch()
        finally:
            for child in self._children.values():
                child.kill()
            for child in self._children.values():
                child.join()
            with contextlib.suppress(ConnectionError):
                self._report_exits()

    def _report(self, token: int, **news: object) -> None:
        self._control.send(pickle.dumps((token, news)), socket.MSG_NOSIGNAL)

    def _report_exits(self) -> None:
        for token, child in list(self._children.items()):
            if (code := child.exitcode) is not None:
                self._children.pop(token).close()
                self._report(token, exitcode=code)

    def _work(self, token: int, worker_id: int, ends: tuple[socket.socket, socket.socket]) -> None:
        offsets.separate(self._offsets, warn=token == 0)
        worker.run(lambda _: self._job, worker_id, ends, self._board, self.signals)

    def _launch(self) -> None:
        request, fds, _, _ = socket.recv_fds(self._control, _MESSAGE_BYTES, 2)
        if not request:
            raise EOFError
        token, worker_id = pickle.loads(request)
        with contextlib.ExitStack() as stack:
            ends = [stack.enter_context(socket.socket(fileno=fd)) for fd in fds]
            for end in ends:
                end.set_inheritable(False)
            if len(ends) < 2:
                self._report(token, failure="could not be started (too many open files)")
                return
            # Through multiprocessing, whose after-fork hooks keep Manager proxies working.
            child = multiprocessing.get_context("fork").Process(
                target=self._work, args=(token, worker_id, tuple(ends)), daemon=True
            )
            try:
                child.start()
            except OSError as error:
                self._report(token, failure=f"could not be started ({error.strerror})")
                return
            self._children[token] = child
            assert child.pid is not None
            # The worker does this too, but it could be stopped before it gets there.
            lifeline.arm(ends[1], child.pid)
        self._report(token, pid=child.pid)


def _become_template(server: _Server, line: socket.socket) -> NoReturn:
    status = 1
    try:
        openmp.remove_own_file()
        if lifeline.arm(line, os.getpid()):
            server.serve()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


class Template(launching.Launcher):
    """The trainer's side. Make it with signal handlers postponed."""

    def __init__(self, job: Job, board: Noticeboard) -> None:
        self._itself = Child()
        self._children: dict[int, Child] = {_ITSELF: self._itself}
        self._tokens = itertools.count()
        for stream in (sys.stdout, sys.stderr):  # or each worker would write the buffers again
            with contextlib.suppress(AttributeError, ValueError):
                stream.flush()
        with contextlib.ExitStack() as always, contextlib.ExitStack() as on_failure:
            self.control, far_control = sockets.pair(socket.SOCK_SEQPACKET)
            always.callback(sockets.close, far_control)
            on_failure.callback(sockets.close, self.control)
            self._line, far_line = sockets.pair()
            always.callback(sockets.close, far_line)
            on_failure.callback(sockets.close, self._line)
            server = _Server(job, board, far_control)
            always.callback(signal.pthread_sigmask, signal.SIG_SETMASK, server.signals.mask)
            signal.pthread_sigmask(signal.SIG_BLOCK, signals.ALL)
            self.pid = sockets.fork_keeping(far_control, far_line)
            if self.pid == 0:
                _become_template(server, far_line)
            on_failure.pop_all()
            lifeline.arm(far_line, self.pid)

    def launch(
        self, worker_id: int, ends: tuple[socket.socket, socket.socket], prepared: object
    ) -> tuple[Child, bytes]:
        """If the template dies first, ``ends`` hang up like a dead worker's."""
        token = next(self._tokens)
        child = self._children[token] = Child()
        request = pickle.dumps((token, worker_id))
        fds = array.array("i", [end.fileno() for end in ends])
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, fds)]
        while self.alive:
            try:
                self.control.sendmsg([request], rights, socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)
            except BlockingIOError:
                self.await_news()
            except ConnectionError:
                break
            else:
                break
        return child, b""

    def read_news(self) -> None:
        while self.alive:
            try:
                message = self.control.recv(_MESSAGE_BYTES, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            except ConnectionError:
                continue  # reported once, ahead of what is still queued
            if not message:
                self.alive = False
                return
            token, news = pickle.loads(message)
            vars(self._children[token]).update(news)
            if self._children[token].has_ended:
                del self._children[token]

    def await_news(self) -> None:
        sockets.wait_readable([self.control], launching.NEWS_SECONDS)
        self.read_news()
        if lifeline.is_intact(self._line):  # so the pid is still the template's
            with contextlib.suppress(OSError):
                os.kill(self.pid, signal.SIGCONT)

    def close(self) -> str | None:
        if self.control.fileno() < 0:
            return None
        self.control.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + launching.EXIT_SECONDS
        while self.alive and time.monotonic() < deadline:
            self.await_news()
        self.alive = False
        lifeline.cut(self._line)
        sockets.close(self.control, self._line)
        try:
            _, status = os.waitpid(self.pid, 0)
        except ChildProcessError:  # the trainer ignores SIGCHLD, or reaps all children itself
            return None
        return self._itself.failure or diagnose.describe_exit(os.waitstatus_to_exitcode(status))
