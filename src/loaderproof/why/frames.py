"""Another interpreter's stacks, through py-spy.

With ``--nonblocking`` py-spy copies memory and never attaches, so the process does not stop,
whatever becomes of us. The price is that a read may fail or be torn while the process runs.
"""

import contextlib
import dataclasses
import functools
import importlib.metadata
import json
import os
import shutil
import subprocess
from typing import Any, NamedTuple

_ANSWER_SECONDS = 4.0  # py-spy opens the job's interpreter, whose filesystem may be what hangs
_TRIES = 2


@dataclasses.dataclass(frozen=True)
class Frame:
    function: str
    file: str
    line: int
    # They may hold secrets. Only ``places`` reads them, and nothing keeps them.
    variables: dict[str, str] = dataclasses.field(default_factory=dict, repr=False, compare=False)


class Stack(NamedTuple):
    frames: tuple[Frame, ...]  # the innermost first
    thread: int | None  # the kernel's id in the job's pid namespace; unknown before Python 3.11
    address: int  # of its pthread_t
    has_gil: bool


class UnreadableError(Exception):
    def __init__(self, reason: str, *, is_lasting: bool = False) -> None:
        super().__init__(reason)
        self.is_lasting = is_lasting


@functools.cache
def _program() -> str:
    """That of our own environment, which need not be on PATH, as under sudo."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("py-spy") or ():
            if file.name == "py-spy" and os.access(path := str(file.locate()), os.X_OK):
                return path
    return shutil.which("py-spy") or "py-spy"


def _dump(pid: int) -> tuple[bytes, bytes]:
    words = [_program(), "dump", "--nonblocking", "--json", "-ll", "--pid", str(pid)]
    try:
        spy = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
    except OSError as error:
        raise UnreadableError(f"py-spy can't be run: {error.strerror}", is_lasting=True) from error
    try:
        return spy.communicate(timeout=_ANSWER_SECONDS)
    except subprocess.TimeoutExpired as error:
        spy.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # on a dead mount it can't even die
            spy.communicate(timeout=0.2)
        raise UnreadableError("py-spy did not answer", is_lasting=True) from error


def _stack(thread: dict[str, Any]) -> Stack:
    frames = tuple(
        Frame(
            frame["name"].rpartition(".")[2],  # which is qualified only from Python 3.11 on
            frame["filename"],
            frame["line"],
            {local["name"]: local["repr"] or "" for local in frame["locals"] or ()},
        )
        for frame in thread["frames"]
    )
    return Stack(frames, thread["os_thread_id"], thread["thread_id"], thread["owns_gil"])


def stacks_of(pid: int) -> list[Stack]:
    """The oldest thread's first."""
    for _ in range(_TRIES):
        output, errors = _dump(pid)
        with contextlib.suppress(ValueError, KeyError, TypeError):
            return [_stack(thread) for thread in reversed(json.loads(output))]
    reason = errors.decode(errors="replace").strip().partition("\n")[0].removeprefix("Error: ")
    raise UnreadableError(f"py-spy says: {reason[:200] or 'nothing'}")
