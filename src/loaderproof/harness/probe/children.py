"""Children of the workload's own, each held in a state that is awkward to observe."""

import contextlib
import os
import select
import socket
import threading
import time
from collections.abc import Callable

from loaderproof.harness.probe.link import Link
from loaderproof.linux.procfs import ProcFS

_ATTEMPTS = 20
_POLL_SECONDS = 0.002


def _splice(reader: int, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        os.splice(reader, sink.fileno(), 1)


class Children:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._cleanup = contextlib.ExitStack()

    def close(self) -> None:
        self._cleanup.close()

    def _start(self, life: Callable[[socket.socket], object]) -> tuple[int, socket.socket]:
        """Fork a child that runs ``life``. It should end when its socket becomes readable."""
        near, far = socket.socketpair()
        if (pid := os.fork()) == 0:
            try:
                life(far)
            finally:
                os._exit(0)
        far.close()
        self._link.emit("own-child", numbers=[pid])
        self._cleanup.enter_context(near)
        self._cleanup.callback(self._end, pid, near)
        return pid, near

    def _end(self, pid: int, near: socket.socket) -> None:
        near.shutdown(socket.SHUT_WR)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)

    def sleeper(self, prepare: Callable[[], object] = tuple) -> int:
        """A child that has run ``prepare``, and sleeps even if the trainer is killed."""

        def life(line: socket.socket) -> None:
            prepare()
            line.send(b"x")
            line.recv(1)

        pid, near = self._start(life)
        near.recv(1)
        return pid

    def zombie(self) -> int:
        pid, _ = self._start(lambda line: None)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        return pid

    def churner(self) -> int:
        """A child whose own children come and go all the time."""

        def life(line: socket.socket) -> None:
            while not select.select([line], [], [], 0)[0]:
                os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", ":"], {}), 0)
                with contextlib.suppress(BlockingIOError):
                    line.send(b"x", socket.MSG_DONTWAIT)

        pid, near = self._start(life)
        if not near.recv(1):
            raise ChildProcessError("/bin/sh can't be started")
        return pid

    def exiting(self) -> int:
        """A child that has given up its memory and is not yet a zombie.

        That normally lasts a millisecond. Here the child's exit has to close a pipe whose lock is
        held by a splice into a full socket, so it lasts until we close that socket.
        """
        for _ in range(_ATTEMPTS):
            reader, writer = os.pipe()
            os.write(writer, b"x")
            pid, near = self._start(lambda line: line.recv(1))
            os.close(writer)
            sink, drain = socket.socketpair()
            with contextlib.suppress(BlockingIOError):
                while True:
                    sink.send(bytes(1 << 16), socket.MSG_DONTWAIT)
            splicer = threading.Thread(target=_splice, args=(reader, sink), daemon=True)
            splicer.start()
            for undo in (lambda fd=reader: os.close(fd), sink.close, splicer.join, drain.close):
                self._cleanup.callback(undo)
            self._await_state(os.getpid(), splicer.native_id, "S")
            near.send(b"x")
            if self._await_state(pid, None, "DZ") == "D":
                return pid
            os.waitpid(pid, 0)
        raise ChildProcessError("this kernel does not let a child be held in mid-exit")

    def _await_state(self, pid: int, thread: int | None, states: str) -> str:
        """Until the process is seen in one of the states several times running."""
        seen: list[str] = []
        while len(seen) < 5:
            time.sleep(_POLL_SECONDS)
            stat = ProcFS().stat(pid, thread)
            if stat is None:
                return ""
            seen = [*seen, stat.state] if stat.state in states else []
        return seen[-1]
