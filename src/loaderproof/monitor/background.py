"""The trainer's side of sampling in the background: one thread, which keeps a helper running."""

import atexit
import contextlib
import dataclasses
import io
import json
import os
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

from loaderproof.linux import lifeline, sockets
from loaderproof.monitor import helper, log
from loaderproof.monitor.alerts import Alerts
from loaderproof.monitor.fields import Reading
from loaderproof.monitor.helper import Settings

_LAST_SAMPLE_SECONDS = 3.0
_ONLY_SAMPLE_SECONDS = 15.0  # on a loaded machine the helper may still be starting
_EXIT_SECONDS = 1.0
_FAILED_STARTS = 3
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_BOOT = (
    "import sys; sys.path[:] = filter(None, sys.path); import json; "
    f"sys.path += json.loads(sys.argv[1]); from {helper.__name__} import main; main(sys.argv[2])"
)


def _start_helper(settings: Settings, channel: socket.socket, line: socket.socket) -> int:
    """Not through ``subprocess``, which would wait for as long as any fork of this moment lives."""
    if getattr(sys, "frozen", False) or not sys.executable:
        raise FileNotFoundError("there is no interpreter")
    log_fds = [] if settings.log_fd is None else [settings.log_fd]
    fds = [channel.fileno(), line.fileno(), *log_fds]
    first = max(*fds, 2) + 1
    actions: list[Any] = [(os.POSIX_SPAWN_DUP2, fd, first + n) for n, fd in enumerate(fds)]
    actions += [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3)]
    path = [_PACKAGE_PARENT, *(os.path.abspath(p) for p in sys.path if isinstance(p, str) and p)]
    theirs = dataclasses.asdict(settings) | {"log_fd": first + 2 if log_fds else None}
    command = [sys.executable, "-S", "-c", _BOOT, json.dumps(path), json.dumps([first, theirs])]
    # Its own group is out of reach of the terminal's keys.
    return os.posix_spawn(sys.executable, command, os.environ, file_actions=actions, setpgroup=0)


def _end_helper(pid: int, line: socket.socket) -> None:
    lifeline.cut(line)
    with contextlib.suppress(ChildProcessError):  # the trainer may reap all its children
        os.waitpid(pid, 0)


class Background:
    """It owns the log file, and closes it when it stops."""

    def __init__(
        self,
        settings: Settings,
        log_file: io.FileIO | None,
        alerts: Alerts,
        on_reading: Callable[[Reading], None],
    ) -> None:
        self.owner = os.getpid()
        self._settings = settings
        self._log_file = log_file
        self._alerts = alerts
        self._on_reading = on_reading
        self._stopping = threading.Event()
        self._is_silenced = False
        self._stop_seconds = _ONLY_SAMPLE_SECONDS
        self._lock = threading.Lock()  # so that no socket is used while it is being closed
        self._channel: socket.socket | None = None
        self._line: socket.socket | None = None
        self._thread = threading.Thread(target=self._run, name="loaderproof-monitor", daemon=True)

    def start(self) -> None:
        atexit.register(self.stop)
        self._thread.start()

    def _run(self) -> None:
        failures = 0
        with self._log_file or contextlib.nullcontext():
            while True:
                try:
                    has_worked = self._one_helper(in_process=failures >= _FAILED_STARTS)
                except (OSError, RuntimeError):  # as with no descriptor, process or thread left
                    has_worked = False
                failures = 0 if has_worked else failures + 1
                is_starting = 0 < failures <= _FAILED_STARTS
                if not is_starting and self._stopping.wait(self._settings.interval):
                    return

    def _one_helper(self, *, in_process: bool) -> bool:
        """Run one helper until it ends. True if it sent anything."""
        with contextlib.ExitStack() as stack:
            stack.callback(self._close)
            with contextlib.ExitStack() as far_ends:
                self._channel, far_channel = sockets.pair()
                far_ends.callback(sockets.close, far_channel)
                if in_process:
                    threading.Thread(target=self._serve, args=(far_channel,), daemon=True).start()
                    far_ends.pop_all()
                else:
                    self._line, far_line = sockets.pair()
                    far_ends.callback(sockets.close, far_line)
                    pid = _start_helper(self._settings, far_channel, far_line)
                    stack.callback(_end_helper, pid, self._line)
                    lifeline.arm(far_line, pid)
            if self._stopping.is_set():
                self._ask_for_last_sample()
            return self._listen(self._channel)

    def _serve(self, channel: socket.socket) -> None:
        try:
            helper.serve(self._settings, channel)
        finally:
            sockets.close(channel)

    def _listen(self, channel: socket.socket) -> bool:
        # Not makefile(), which would keep the socket open in a fork.
        unread, has_worked = b"", False
        while chunk := channel.recv(1 << 16):
            *lines, unread = (unread + chunk).split(b"\n")
            for line in lines:
                has_worked, self._stop_seconds = True, _LAST_SAMPLE_SECONDS
                if not self._is_silenced:
                    self._take(line)
        return has_worked

    def _take(self, line: bytes) -> None:
        if line.startswith(helper.LOG_FAILED):
            name = self._log_file and self._log_file.name
            self._alerts.once(
                "log",
                f"The monitor can't write to {name}: {line[1:].decode()}. It goes on sampling, "
                "and the log resumes when it can be written again.",
            )
        else:
            with contextlib.suppress(log.DamagedLineError):  # from a helper that was killed
                self._on_reading(log.decode(line))

    def _close(self) -> None:
        with self._lock:
            sockets.close(*filter(None, [self._channel, self._line]))
            self._channel = self._line = None

    def _ask_for_last_sample(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            if self._channel:
                self._channel.shutdown(socket.SHUT_WR)

    def stop(self) -> None:
        """Waits a moment for a last sample. A callback that is stuck is left behind."""
        if self.owner != os.getpid() or self._is_silenced:
            return
        can_wait = self._thread.is_alive() and threading.current_thread() is not self._thread
        try:
            self._stopping.set()
            self._ask_for_last_sample()
            if can_wait:
                self._thread.join(self._stop_seconds)
        finally:
            self._is_silenced = True
            with self._lock:
                if self._line:
                    lifeline.cut(self._line)
            atexit.unregister(self.stop)
        if can_wait:
            self._thread.join(_EXIT_SECONDS)
