"""The runner's connection to the zygote."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable

from loaderproof.harness.keeper import WAITING
from loaderproof.harness.spec import TrialSpec
from loaderproof.model import plain
from loaderproof.model.history import History

# Each changes how an interpreter prints or exits. PYTHONUNBUFFERED hides the abort at shutdown.
_SCRUBBED = (
    "PYTHONDEVMODE",
    "PYTHONFAULTHANDLER",
    "PYTHONINSPECT",
    "PYTHONUNBUFFERED",
    "PYTHONVERBOSE",
    "PYTHONWARNINGS",
)


class HarnessError(RuntimeError):
    """The harness itself could not run a trial."""


def _environment() -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name not in _SCRUBBED}
    if path := environment.get("PYTHONPATH"):
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, path.split(os.pathsep)))
    return environment


class Launcher:
    """Runs trials, from any number of threads."""

    def __init__(self, *, namespaces: bool = True) -> None:
        self._lock = threading.Lock()
        self._running: set[socket.socket] = set()
        self._closed = False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._control, far_control = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._line, far_line = socket.socketpair()
        with far_control, far_line:
            fds = (far_control.fileno(), far_line.fileno())
            self._zygote = subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    "loaderproof.harness.start.zygote",
                    json.dumps([*fds, namespaces]),
                ],
                pass_fds=fds,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                env=_environment(),
                cwd="/",  # so that no file of the user's shadows a module of the harness's
                start_new_session=True,  # out of reach of the terminal's Ctrl+C
            )

    def run(self, spec: TrialSpec, on_waiting: Callable[[], None]) -> History:
        """``on_waiting`` is called if the trial has fallen idle, and may stay so for a while."""
        near, far = socket.socketpair()
        with near, contextlib.suppress(ConnectionError):
            with far, self._lock:
                if self._closed:
                    raise HarnessError("the run was cancelled")
                self._running.add(near)
                near.sendall(plain.dumps(spec) + b"\n")
                socket.send_fds(self._control, [b"trial"], [far.fileno()])
            try:
                # The end of the stream comes once the trial's processes and files are gone.
                with near.makefile("rb") as stream:
                    if (answer := stream.readline()) == WAITING:
                        on_waiting()
                        answer = stream.read()
            finally:
                _cancel(near)
                with self._lock:
                    self._running.discard(near)
            if answer:
                return plain.loads(History, answer)
        raise HarnessError(self._last_words())

    def _last_words(self) -> str:
        with self._lock:
            if self._closed:
                return "the run was cancelled"
            lines = os.pread(self._log.fileno(), 1 << 20, 0).decode(errors="replace").splitlines()
        return f"the harness failed: {lines[-1] if lines else 'its process was killed'}"

    def close(self) -> None:
        """Cancel the trials that are running, and wait until they are cleaned up."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
            running = []
            for near in self._running:
                with contextlib.suppress(OSError):
                    running.append(near.dup())
        with contextlib.suppress(OSError):  # closing is not enough while a fork holds a copy
            self._control.shutdown(socket.SHUT_RDWR)
        self._control.close()
        for near in running:
            with near:
                _cancel(near)
        self._zygote.wait()
        self._line.close()
        self._log.close()


def _cancel(near: socket.socket) -> None:
    with contextlib.suppress(OSError):
        near.shutdown(socket.SHUT_WR)
        while near.recv(1 << 16):
            pass
