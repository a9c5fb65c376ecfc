"""/proc refuses, as the kernel really does to an ordinary user. The trainer confirms that."""

import contextlib
import errno
import os
import pathlib
import socket
import threading
import time
from dataclasses import dataclass
from typing import Literal

from loaderproof.faults.children import start_child, start_sleeper
from loaderproof.faults.recipe import IN_STEP, Recipe
from loaderproof.linux.privileges import set_dumpable
from loaderproof.model.action import Inside, InsideAction, NotLandedError, Visitor
from loaderproof.model.events import Fault, Missed, Unavailable
from loaderproof.model.job import Job


def _confirm_refusal(inside: Inside, path: str, fault: str) -> None:
    try:
        os.listdir(path)
    except (PermissionError, FileNotFoundError) as error:
        inside.tell(Fault(f"{fault}: listing {path} gives {errno.errorcode[error.errno or 0]}"))
    else:
        inside.tell(Missed(f"{fault}, yet {path} can still be read"))


@dataclass(frozen=True)
class RevokeProc(InsideAction):
    how: Literal["denied", "gone", "hidepid=1", "hidepid=2"]
    needs = "namespaces"
    may_end_any_worker = False

    def inject(self, job: Job, visitor: Visitor) -> None:
        if self.how.startswith("hidepid"):
            job.mount("proc", "/proc", self.how)
        else:
            job.mount("tmpfs", "/proc", f"size=4k,mode={0 if self.how == 'denied' else 555}")
        super().inject(job, visitor)

    def perform(self, inside: Inside) -> None:
        if self.how.startswith("hidepid"):
            pid = start_sleeper(inside, lambda: set_dumpable(False))
            _confirm_refusal(inside, f"/proc/{pid}", "/proc has hidepid, and a child is hidden")
        else:
            _confirm_refusal(inside, "/proc/self", "/proc is revoked")


class UndumpableChild(InsideAction):
    needs = "being refused by /proc"

    def perform(self, inside: Inside) -> None:
        pid = start_sleeper(inside, lambda: set_dumpable(False))
        _confirm_refusal(inside, f"/proc/{pid}/fd", "a child is not dumpable")


def _confirm_dying(inside: Inside, pid: int, state: str) -> None:
    # Linux 6.18 hands such a child's descriptors to root; 7.3 only answers ESRCH for its maps.
    try:
        os.listdir(f"/proc/{pid}/fd")
        pathlib.Path(f"/proc/{pid}/smaps_rollup").read_bytes()
    except (PermissionError, ProcessLookupError) as error:
        inside.tell(Fault(f"child {pid} is {state}, and /proc refuses: {error.strerror}"))
    else:
        inside.tell(Unavailable(f"this kernel denies nothing of a child that is {state}"))


class ZombieChild(InsideAction):
    needs = "being refused by /proc"

    def perform(self, inside: Inside) -> None:
        pid, _ = start_child(inside, lambda line: None)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        _confirm_dying(inside, pid, "a zombie")


def _await_state(thread: int | None, states: str) -> str:
    """Until it is seen in one of the states five times running. Empty if it has gone."""
    seen: list[str] = []
    while len(seen) < 5:
        time.sleep(0.002)
        try:
            stat = pathlib.Path(f"/proc/{thread}/stat").read_text(errors="replace")
        except OSError:
            return ""
        state = stat.rpartition(")")[2].split()[0]
        seen = [*seen, state] if state in states else []
    return seen[-1]


def _splice(reader: int, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        os.splice(reader, sink.fileno(), 1)


class ExitingChild(InsideAction):
    """A child that has given up its memory and is not yet a zombie.

    That normally lasts a millisecond. Here the child's exit has to close a pipe whose lock is held
    by a splice into a full socket, so it lasts until we close that socket.
    """

    needs = "being refused by /proc"

    def perform(self, inside: Inside) -> None:
        for _ in range(20):
            reader, writer = os.pipe()
            os.write(writer, b"x")
            pid, near = start_child(inside, lambda line: line.recv(1))
            os.close(writer)
            sink, drain = socket.socketpair()
            with contextlib.suppress(BlockingIOError):
                while True:
                    sink.send(bytes(1 << 16), socket.MSG_DONTWAIT)
            splicer = threading.Thread(target=_splice, args=(reader, sink), daemon=True)
            splicer.start()
            for undo in (lambda fd=reader: os.close(fd), sink.close, splicer.join, drain.close):
                inside.cleanup.callback(undo)
            _await_state(splicer.native_id, "S")
            near.send(b"x")
            if _await_state(pid, "DZ") == "D":
                return _confirm_dying(inside, pid, "in mid-exit")
            os.waitpid(pid, 0)
        raise NotLandedError(Unavailable("this kernel does not let a child be held in mid-exit"))


RECIPES = [Recipe("/proc goes away", IN_STEP, (RevokeProc("gone"),))]
