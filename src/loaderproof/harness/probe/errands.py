"""Faults that only the trainer itself can bring about or confirm."""

import contextlib
import errno
import os
import resource
import sys
import tempfile
from pathlib import Path

from loaderproof.harness import sandbox
from loaderproof.harness.probe.children import Children
from loaderproof.harness.probe.link import Link
from loaderproof.harness.probe.openings import Openings
from loaderproof.linux import privileges

_MAX_DESCRIPTORS = 4096
_FEW_DESCRIPTORS = 128


def _can_read(path: str) -> bool:
    try:
        os.listdir(path) if os.path.isdir(path) else Path(path).read_bytes()
    except (PermissionError, ProcessLookupError):
        return False
    return True


class Errands:
    def __init__(self, link: Link) -> None:
        self.children = Children(link)
        self.openings: Openings | None = None
        self._link = link
        self._hoard: list[int] = []
        self._starves_next_fork: list[bool] = []

    def run(self, errand: str) -> None:
        if errand:
            try:
                getattr(self, "_" + errand.replace("-", "_"))()
            except ChildProcessError as error:
                self._link.emit("unavailable", str(error))

    def close(self) -> None:
        while self._hoard:
            os.close(self._hoard.pop())
        if self._link.is_trainer:
            self.children.close()
            if self._starves_next_fork:
                self._link.emit("absent", "it starts no process by fork")

    def _confirm_refusal(self, path: str, fault: str) -> None:
        try:
            os.listdir(path)
        except (PermissionError, FileNotFoundError) as error:
            self._link.emit(
                "fault", f"{fault}: listing {path} gives {errno.errorcode[error.errno or 0]}"
            )
        else:
            self._link.emit("missed", f"{fault}, yet {path} can still be read")

    def _confirm_no_proc(self) -> None:
        self._confirm_refusal("/proc/self", "/proc is revoked")

    def _confirm_hidepid(self) -> None:
        pid = self.children.sleeper(lambda: privileges.set_dumpable(False))
        self._confirm_refusal(f"/proc/{pid}", "/proc has hidepid, and a child is hidden")

    def _announce_child(self, pid: int, state: str) -> None:
        # Linux 6.18 hands such a child's descriptors to root; 7.3 only answers ESRCH for its maps.
        refused = [name for name in ("fd", "smaps_rollup") if not _can_read(f"/proc/{pid}/{name}")]
        if refused:
            self._link.emit("fault", f"child {pid} is {state}; /proc refuses {', '.join(refused)}")
        else:
            self._link.emit("unavailable", f"this kernel denies nothing of a child that is {state}")

    def _zombie_child(self) -> None:
        self._announce_child(self.children.zombie(), "a zombie")

    def _exiting_child(self) -> None:
        self._announce_child(self.children.exiting(), "in mid-exit")

    def _undumpable_child(self) -> None:
        pid = self.children.sleeper(lambda: privileges.set_dumpable(False))
        self._confirm_refusal(f"/proc/{pid}/fd", "a child is not dumpable")

    def _oddly_named_child(self) -> None:
        self.children.sleeper(lambda: privileges.set_name(b"a) Z (\xff\n1 2"))
        self._link.emit("fault", "a child's name holds brackets, a newline and invalid UTF-8")

    def _churn(self) -> None:
        self.children.churner()
        self._link.emit("fault", "short-lived processes come and go")

    def _fork_sleeper(self) -> None:
        self.children.sleeper()

    def _fork_and_exit(self) -> None:
        if (pid := os.fork()) == 0:
            sys.exit()  # unwinds the loop, drops the iterator and runs the atexit hooks
        self._link.emit("own-child", numbers=[pid])
        self._link.emit("fault", f"fork {pid} inherits the iterator and exits normally")
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)

    def _interrupt_openings(self) -> None:
        self.openings = Openings(self._link)

    def _fill_descriptors(self, who: str = "the trainer") -> None:
        try:
            for _ in range(_MAX_DESCRIPTORS):
                self._hoard.append(os.open(os.devnull, os.O_RDONLY))
        except OSError:
            self._link.emit("fault", f"{who} has no descriptor left")
        else:
            self._link.emit("missed", f"{_MAX_DESCRIPTORS} descriptors did not fill the table")

    def _starve_next_fork(self) -> None:
        due = self._starves_next_fork = [True]

        def starve() -> None:
            if due:
                due.clear()
                resource.setrlimit(resource.RLIMIT_NOFILE, (_FEW_DESCRIPTORS, _FEW_DESCRIPTORS))
                self._fill_descriptors(f"fork {os.getpid()}")

        os.register_at_fork(after_in_child=starve, after_in_parent=due.clear)

    def _lengthen_tmpdir(self) -> None:
        path = os.path.join(tempfile.gettempdir(), sandbox.LONG_NAME)
        os.mkdir(path)
        os.environ["TMPDIR"] = tempfile.tempdir = path
        self._link.emit("fault", f"TMPDIR is {len(path)} characters long")
