"""Starts new interpreters so that a failed start leaves nothing behind and prints nothing.

An interpreter that is refused memory or a descriptor prints a fatal error before any of our code
runs. The loader then starts another, so that text belongs in its warning and not on the terminal.
Until it is about to run the user's code, its stderr is a file that the trainer can read.
"""

import contextlib
import io
import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from multiprocessing import util
from typing import Any

from loaderproof.linux import memfd

_MAX_OUTPUT_BYTES = 2000
_DEFINE_READY = (
    "import posix; ready = lambda: (posix.write({0}, posix.pread(2, 1 << 20, 0)), "
    "posix.dup2({0}, 2), posix.close({0})); "
)
# Calls ``ready``, which gives stderr back, unless the interpreter could not be started quietly.
READY = "vars().get('ready', int)(); "
# Calls it in a spawned process just before ``prepare``, which imports the user's main module.
READY_AT_MAIN = (
    "import multiprocessing.spawn as s; prepare = s.prepare; "
    "s.prepare = lambda data: (ready(), setattr(s, 'prepare', prepare), prepare(data)); "
)
# If dill is installed, importing torch has tempfile find its folder, by writing a file there which
# a kill would leave behind. So the trainer passes on the folder that it has found.
_PRESET_TEMPDIR = "import tempfile; tempfile.tempdir = tempfile.preset = {!r}; "

_starting = threading.RLock()


class EarlyOutput:
    """What the last interpreter that was started wrote before it was ready."""

    def __init__(self) -> None:
        self._file: io.FileIO | None = None

    def open(self) -> int:
        self.close()
        self._file = io.FileIO(memfd.create("loaderproof-stderr", 0))
        return self._file.fileno()

    def close(self) -> str:
        file, self._file = self._file, None
        if file is None:
            return ""
        with file:
            return os.pread(file.fileno(), _MAX_OUTPUT_BYTES, 0).decode(errors="replace").strip()


def _known_tempdir() -> str | None:
    """The trainer's temporary folder, if a new interpreter would choose the same one."""
    folder = tempfile.tempdir
    named = next(filter(None, map(os.environ.get, ("TMPDIR", "TEMP", "TMP"))), "/tmp")
    return folder if folder == named and os.access(named, os.W_OK) else None


def forget_preset_tempdir() -> None:
    """Call it in the new interpreter after its imports, since the dataset may change TMPDIR."""
    if tempfile.tempdir is vars(tempfile).pop("preset", None):
        tempfile.tempdir = None


def _start(path: Any, command: list[Any], fds: Sequence[int], output: int, prologue: str) -> int:
    stderr = os.dup(2)
    try:
        program = command.index("-c") + 1
        command[program] = _DEFINE_READY.format(stderr) + prologue + command[program]
        options: dict[str, Any] = {"pass_fds": (*fds, stderr), "restore_signals": False}
        process = subprocess.Popen(command, executable=path, stderr=output, **options)
    finally:
        os.close(stderr)
    process.returncode = 0  # our caller reaps it, so subprocess must not
    return process.pid


@contextlib.contextmanager
def started_quietly(prologue: str = "", *, imports_torch: bool) -> Iterator[EarlyOutput]:
    """Applies to the interpreters that multiprocessing starts in the block, on this thread.

    ``prologue`` runs before their program, and one of the two must call ``ready``. Postpone signal
    handlers around this, and close the output afterwards.
    """
    output, thread = EarlyOutput(), threading.get_ident()
    if imports_torch and (tempdir := _known_tempdir()):
        prologue = _PRESET_TEMPDIR.format(tempdir) + prologue

    def start(path: Any, command: Sequence[Any], fds: Sequence[int]) -> int:
        if threading.get_ident() == thread and "-c" in command:  # a frozen program has no -c
            with contextlib.suppress(OSError):  # a loud start is better than none
                return _start(path, list(command), fds, output.open(), prologue)
        return usual_start(path, command, fds)

    with _starting:
        usual_start, vars(util)["spawnv_passfds"] = util.spawnv_passfds, start
        try:
            yield output
        except BaseException:
            output.close()
            raise
        finally:
            vars(util)["spawnv_passfds"] = usual_start


def _unlock_in_child() -> None:
    global _starting
    _starting = threading.RLock()  # a thread that no longer exists may hold it


os.register_at_fork(after_in_child=_unlock_in_child)
