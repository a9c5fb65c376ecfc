"""A helper process that forks workers on request, and reports on them.

It blocks all signals, and the trainer never waits for it to start a worker. Each iterator talks to
it over a control socket of its own. ``template`` and ``forkserver`` are its two kinds.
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
from collections.abc import Callable, Sequence
from multiprocessing.process import BaseProcess
from typing import Any

from loaderproof.linux import lifeline, sockets
from loaderproof.loader.launch.launcher import NEWS_SECONDS, Child, Ends, Helper, Launcher

MAX_DESCRIPTORS = 253  # the kernel's limit for one message

_MESSAGE_BYTES = 4096
_ITSELF = -1  # in place of a child's token
_ANOTHER_CONTROL = b"+"

# Runs in the worker, with the request, its channel and lifeline, and any further descriptors.
Work = Callable[[Any, Ends, list[int]], None]


class _Session:
    """In the helper: one control socket, and the workers that were started through it."""

    def __init__(self, control: socket.socket, work: Work) -> None:
        self.control = control
        self.is_dismissed = False
        self._work = work
        self._children: dict[int, BaseProcess] = {}

    def report(self, token: int, **news: object) -> None:
        with contextlib.suppress(ConnectionError):
            self.control.send(pickle.dumps((token, news)), socket.MSG_NOSIGNAL)

    def poll(self) -> list["_Session"]:
        """Serve one request and report exits. Returns itself unless it has ended, and new ones."""
        sessions = [self]
        if not self.is_dismissed and sockets.wait_readable([self.control], 0):
            sessions += self._take_request()
        for token, child in list(self._children.items()):
            if (code := child.exitcode) is not None:
                self._children.pop(token).close()
                self.report(token, exitcode=code)
        if self.is_dismissed and not self._children:
            self.report(_ITSELF, exitcode=0)
            sockets.close(self.control)
            sessions.remove(self)
        return sessions

    def _take_request(self) -> list["_Session"]:
        try:
            message, fds, _, _ = socket.recv_fds(self.control, _MESSAGE_BYTES, MAX_DESCRIPTORS)
        except ConnectionError:
            message, fds = b"", []
        for fd in fds:
            os.set_inheritable(fd, False)
        if message == _ANOTHER_CONTROL:
            controls = [socket.socket(fileno=fd) for fd in fds]
            sockets.adopt(*controls)
            return [_Session(control, self._work) for control in controls]
        if message:
            try:
                self._launch(*pickle.loads(message), fds=fds)
            finally:
                for fd in fds:
                    os.close(fd)
        else:
            self.is_dismissed = True
            for child in self._children.values():
                child.kill()
        return []

    def _run(self, request: object, fds: list[int]) -> None:
        self._work(request, (socket.socket(fileno=fds[0]), socket.socket(fileno=fds[1])), fds[2:])

    def _launch(self, token: int, request: object, sent: int, *, fds: list[int]) -> None:
        if len(fds) < sent:
            self.report(token, failure="failed (Too many open files)")
            return
        # Through multiprocessing, whose after-fork hooks keep Manager proxies working.
        child = multiprocessing.get_context("fork").Process(
            target=self._run, args=(request, fds), daemon=True
        )
        try:
            child.start()
        except OSError as error:
            self.report(token, failure=f"failed ({error.strerror})")
            return
        self._children[token] = child
        assert child.pid is not None
        # The worker does this too, but it could be stopped before it gets there.
        line = socket.socket(fileno=fds[1])
        if not lifeline.arm(line, child.pid):
            child.kill()
        line.detach()
        self.report(token, pid=child.pid)


def serve(control: socket.socket, work: Work) -> None:
    """The helper's main loop, until ``control`` hangs up. Call it with all signals blocked."""
    gc.freeze()  # or the finalisers of the trainer's garbage would run here too
    multiprocessing.current_process().daemon = False  # or it may not have children
    sessions = [_Session(control, work)]
    try:
        woken, waker = sockets.pair()
    except OSError as error:
        sessions[0].report(_ITSELF, failure=f"could not start ({error.strerror})")
        return
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while control.fileno() >= 0:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGCHLD})
        sockets.wait_readable([woken, *(s.control for s in sessions if not s.is_dismissed)], None)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
        with contextlib.suppress(BlockingIOError):
            woken.recv(_MESSAGE_BYTES, socket.MSG_DONTWAIT)
        sessions = [kept for session in sessions for kept in session.poll()]


def _send(control: socket.socket, message: bytes, fds: Sequence[int]) -> bool:
    """False if there is no room. If the helper dies first, the sockets among ``fds`` hang up."""
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))]
    try:
        control.sendmsg([message], rights, socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)
    except BlockingIOError:
        return False
    except ConnectionError:
        pass
    return True


def start_helper(
    start: Callable[[socket.socket, socket.socket], int],
) -> tuple[int, socket.socket, socket.socket]:
    """Returns its pid and our ends of its control socket and lifeline. ``start`` gets its ends."""
    with (
        sockets.lent_pair(socket.SOCK_SEQPACKET) as (control, far_control),
        sockets.lent_pair() as (line, far_line),
    ):
        pid = start(far_control, far_line)
        lifeline.arm(far_line, pid)
    return pid, control, line


def open_another(control: socket.socket) -> socket.socket:
    """A further control socket to the same helper. It hangs up if the helper can't take it."""
    with sockets.lent_pair(socket.SOCK_SEQPACKET) as (near, far):
        _send(control, _ANOTHER_CONTROL, [far.fileno()])
    return near


class Client(Launcher):
    """The trainer's side of a control socket."""

    control: socket.socket
    helper: Helper

    def __init__(self, helper: Helper, control: socket.socket) -> None:
        self.helper = helper
        self.control = control
        self._itself = Child()
        self._children: dict[int, Child] = {_ITSELF: self._itself}
        self._tokens = itertools.count()

    def _request(self, request: object, ends: Ends, further: Sequence[int] = ()) -> Child:
        token, fds = next(self._tokens), [ends[0].fileno(), ends[1].fileno(), *further]
        child = self._children[token] = Child()
        message = pickle.dumps((token, request, len(fds)))
        while self.alive and not _send(self.control, message, fds):
            self.await_news()
        return child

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
            if not self.helper.is_serving:
                self.helper.is_serving = True
                self.helper.early_output.close()
            token, news = pickle.loads(message)
            vars(self._children[token]).update(news)
            if self._children[token].has_ended:
                del self._children[token]

    def await_news(self) -> None:
        sockets.wait_readable([self.control], NEWS_SECONDS)
        self.read_news()
        self.helper.resume()

    def _dismiss(self) -> bool:
        """Have the helper kill and reap our workers. False if it has died or does not answer."""
        self.control.shutdown(socket.SHUT_WR)
        self.read_news()
        # One that is still importing has no workers, and will find their lifelines cut.
        is_starting = self.is_starting
        # It reports its own end after that of its last worker, which may never come.
        is_held_up = any(child.is_left_behind for child in self._children.values())
        if is_held_up:
            for child in list(self._children.values()):
                if child is not self._itself:
                    self.await_end(child)
        elif not is_starting:
            self.await_end(self._itself)
        self.alive = False
        sockets.close(self.control)
        return is_starting or is_held_up or self._itself.exitcode == 0

    def _end_helper(self) -> str | None:
        ending = self.helper.end()
        return self._itself.failure or ending
