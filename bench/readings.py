"""Takes each reading in an interpreter of its own, and watches its memory from outside."""

import ctypes
import dataclasses
import gc
import json
import os
import pkgutil
import select
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench import usage

Figures = dict[str, float]

_MEMORY_SECONDS = 0.6
_LIMIT_SECONDS = 300
_WATCH_MEMORY = b"memory"

_supervisor: socket.socket


class ReadingError(RuntimeError):
    pass


@dataclasses.dataclass(frozen=True)
class Experiment:
    function: str  # module:name, so that the supervisor never imports torch and shares no pages
    arguments: dict[str, Any]


def peak_pss_mb(step: Callable[[], object]) -> float:
    """Repeat ``step`` while the supervisor samples this tree: too slow to do while timed."""
    _supervisor.send(_WATCH_MEMORY)
    while not select.select([_supervisor], [], [], 0)[0]:
        step()
    return float(_supervisor.recv(64))


def _watch_memory(pid: int) -> float:
    end, peak = time.monotonic() + _MEMORY_SECONDS, 0.0
    while time.monotonic() < end:
        peak = max(peak, usage.pss_mb(pid))
    return peak


def take(experiment: Experiment) -> Figures:
    near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
    near.settimeout(_LIMIT_SECONDS)
    request = json.dumps([far.fileno(), experiment.function, experiment.arguments])
    with near, tempfile.TemporaryFile("w+") as output:
        with far:
            child = subprocess.Popen(
                [sys.executable, "-c", f"import {__name__} as me; me.serve()", request],
                cwd=Path(__file__).parent.parent,
                pass_fds=[far.fileno()],
                stdout=output,
                stderr=output,
            )
        try:
            while (message := near.recv(1 << 16)) == _WATCH_MEMORY:
                near.send(str(_watch_memory(child.pid)).encode())
            child.wait(_LIMIT_SECONDS)
        except (TimeoutError, subprocess.TimeoutExpired):
            raise ReadingError(f"{experiment} took over {_LIMIT_SECONDS} s") from None
        finally:
            if child.poll() is None:
                usage.kill_tree(child.pid)
                child.wait()
        if not message:
            output.seek(0)
            raise ReadingError(f"{experiment} failed:\n{output.read()[-4000:]}")
    figures: Figures = json.loads(message)
    return figures


def serve() -> None:
    global _supervisor
    fd, function, arguments = json.loads(sys.argv[1])
    _supervisor = socket.socket(fileno=fd)
    os.set_inheritable(fd, False)
    figures = pkgutil.resolve_name(function)(**arguments)
    gc.collect()
    _supervisor.send(json.dumps(figures).encode())
    if hasattr(libc := ctypes.CDLL(None), "on_exit"):  # saves the time of torch's C++ destructors
        libc.on_exit(libc._exit, None)
    gc.freeze()
