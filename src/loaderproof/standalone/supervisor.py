"""What a script has in place of the harness. Scripts carry this source; we never run it ourselves.

It is the least that the faults need: a ``model.job.Job``, and a way for a process to reach a point.
"""

import collections
import contextlib
import ctypes
import dataclasses
import glob
import json
import os
import pathlib
import re
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from loaderproof.adapters.shards import SHARDS
from loaderproof.harness.effects import FOLDER, damage_in
from loaderproof.linux.namespaces import PrivateMounts, isolate_next_child
from loaderproof.linux.privileges import NOBODY, become_nobody, drop_capabilities
from loaderproof.model.action import Step, Visitor
from loaderproof.model.events import Event, Missed, Note, OwnChild, Unavailable, WorkerStarted


@dataclass(frozen=True)
class Reached(Event):
    point: str
    index: int | None = None


def tell(event: Event) -> bytes:
    """Report to the supervisor, and wait until it lets this process go on."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
        line.connect("\0" + os.environ.get("REPRO_FOLDER", "no supervisor"))
        line.send(json.dumps([type(event).__name__, vars(event) | {"pid": os.getpid()}]).encode())
        return line.recv(1 << 16)
    return b""


class Process(NamedTuple):
    pid: int
    name: str
    state: str
    parent: int
    group: int


def read_stats(pattern: str) -> list[Process]:
    found = []
    for path in glob.glob(f"{pattern}/stat"):
        with contextlib.suppress(OSError):
            text = pathlib.Path(path).read_text(errors="replace")
            if m := re.match(r"(?s)(\d+) \((.*)\) (.) (\d+) (\d+)", text):
                found.append(Process(int(m[1]), m[2], m[3], int(m[4]), int(m[5])))
    return found


def below(root: int, table: list[Process]) -> list[Process]:
    return [each for p in table if p.parent == root for each in (p, *below(p.pid, table))]


def isolate() -> Callable[[str, str, str], None]:
    """Go on in new namespaces, so that the machine's own /proc and /dev/shm are left alone."""
    for is_first in (True, False):  # a process with threads can't make them, so the first fork does
        if child := os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        if is_first:
            isolate_next_child()
    mount = PrivateMounts().mount_fresh
    mount("proc", "/proc", "")
    mount("tmpfs", "/dev/shm", "size=1g")
    return mount


def give_up_root() -> None:  # root is never denied anything
    try:
        if os.geteuid() == 0:
            for folder in (tmp := tempfile.gettempdir(), *glob.glob(f"{tmp}/../{SHARDS}")):
                os.chown(folder, NOBODY, NOBODY)
            become_nobody()
        drop_capabilities()
        os.listdir(tempfile.gettempdir())  # it may lie in a folder that only root can enter
    except OSError as error:
        tell(Unavailable(f"the trainer can't become an ordinary user: {error}"))


class Job:
    """Forks the trainer, injects the steps' faults from outside it, and kills all that is left."""

    mount: Callable[[str, str, str], None]
    calls: Any
    data_folder: str

    def __init__(self, train: Callable[[], None], steps: list[Step], seed: int) -> None:
        if os.readlink("/proc/self") != str(os.getpid()):  # its pids would be of strangers
            raise OSError("/proc belongs to another pid namespace")
        self.steps, self.seed, self.writer, self.ongoing = steps, seed, 0, contextlib.ExitStack()
        self.events: list[Event] = []
        self.workers: set[int] = set()
        self.blocked: set[int] = set()
        self.held: list[Visitor] = []
        self.folder = os.environ["REPRO_FOLDER"] = tempfile.mkdtemp()
        self.tmpdir = os.environ["TMPDIR"] = tempfile.tempdir = f"{self.folder}/tmp"
        os.mkdir(self.tmpdir)
        os.chmod(self.folder, 0o711)
        self.stderr = open(f"{self.folder}/stderr", "a")  # noqa: SIM115
        self.server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.server.bind("\0" + self.folder)
        self.server.listen()
        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER: orphans stay below us
        self.trainer = self.group = os.fork()
        if not self.trainer:
            os.setsid()
            os.dup2(self.stderr.fileno(), 2)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            sys.excepthook = sys.__excepthook__
            train()
            tell(Reached("done"))  # waits for a fault that is still on its way
            sys.exit()
        os.chdir("/proc")  # which stays readable if a fault mounts over it
        self.began = time.monotonic()

    @property
    def status(self) -> int | None:  # the trainer stays unreaped, so that its pid stays its own
        end = os.waitid(os.P_PID, self.group, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return end and end.si_status * (1 if end.si_code == os.CLD_EXITED else -1)

    @property
    def log(self) -> str:
        return pathlib.Path(self.stderr.name).read_text(errors="replace")

    def processes(self) -> list[Process]:
        return [p for p in below(os.getpid(), read_stats("[0-9]*")) if p.state != "Z"]

    def of_subject(self) -> list[Process]:
        living, own = self.processes(), [e.child for e in self.events if isinstance(e, OwnChild)]
        own += [p.pid for child in own for p in below(child, living)]
        return [p for p in living if p.pid not in (self.trainer, *own)]

    def threads_of(self, pid: int) -> list[Process]:
        return read_stats(f"{pid}/task/*")

    def is_busy(self) -> bool:
        threads = (t for p in self.processes() for t in self.threads_of(p.pid))
        return any(t.state in "RD" and t.pid not in self.blocked for t in threads)

    def read(self, path: str) -> bytes:
        with contextlib.suppress(OSError):
            return pathlib.Path(path).read_bytes()
        return b""

    def send(self, process: Any, number: int) -> bool:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, number)
            return True
        return False

    def send_to_group(self, number: int) -> bool:
        os.killpg(self.group, number)
        return True

    def record(self, event: Event) -> None:
        self.events.append(dataclasses.replace(event, time=time.monotonic() - self.began))
        if isinstance(event, Note):
            print(f"{type(event).__name__}: {event.text}", flush=True)
        if isinstance(event, WorkerStarted):
            self.workers.add(event.pid)

    def has(self, *kinds: type[Event]) -> bool:
        return any(isinstance(event, kinds) for event in self.events)

    def wait_until(self, condition: Callable[[], object], seconds: float = 5) -> bool:
        pause = 0.005
        while not (is_met := bool(condition())) and seconds > 0:
            time.sleep(pause := min(pause * 1.2, 0.1))
            seconds -= pause / 4 if self.is_busy() else pause  # so that a busy machine is no hang
        return is_met

    def serve(self) -> None:
        visits: collections.Counter[object] = collections.Counter()
        running: list[threading.Thread] = []
        while True:
            line, _ = self.server.accept()
            with contextlib.suppress(ValueError, ConnectionError):  # its sender has been killed
                name, fields = json.loads(line.recv(1 << 17))
                kinds = [*Event.__subclasses__(), *Note.__subclasses__()]
                self.record(event := next(k for k in kinds if k.__name__ == name)(**fields))
                if isinstance(event, Reached) and event.pid in [p.pid for p in self.processes()]:
                    place = event.point, event.index
                    visits[place] += event.point in ("ready", "start") or visits["start", None]
                    due = [step for step in self.steps if step.is_due(*place, visits[place])]
                    awaited = running[:] if event.point in ("done", "final") else None
                    arguments = Visitor(event.pid, line.detach()), due, awaited
                    running.append(
                        threading.Thread(target=self.attend, args=arguments, daemon=True)
                    )
                    running[-1].start()
            line.close()

    def attend(
        self, visitor: Visitor, due: list[Step], awaited: list[threading.Thread] | None
    ) -> None:
        for step in due:
            step.carry_out(self, visitor)
        if awaited is not None and visitor.pid == self.trainer:
            for thread in awaited:
                thread.join()
            self.ongoing.close()
        visitor.release()

    def judge(self, seconds: float, bug: str, has_bug: Callable[[], object]) -> NoReturn:
        threading.excepthook = lambda failed: self.record(Unavailable(repr(failed.exc_value)))
        threading.Thread(target=self.serve, daemon=True).start()
        try:
            self.wait_until(lambda: self.status is not None or self.has(Unavailable), seconds)
            self.ongoing.close()
            is_shown = not self.has(Unavailable) and has_bug()
            is_unknown = self.status is None or self.has(Unavailable, Missed)
            print(self.log, end="", file=sys.stderr)
        finally:
            self.wait_until(lambda: not [self.send(p, signal.SIGKILL) for p in self.processes()])
            shutil.rmtree(self.folder, ignore_errors=True)
        sys.exit(f"\nBUG: {bug}" if is_shown else 2 if is_unknown else 0)


def damage_left(job: Job, kind: str) -> list[str]:
    job.wait_until(lambda: not job.of_subject(), 1)  # for the workers to finish
    living = [process.pid for process in job.processes()]
    found = damage_in(f"{job.folder}/{FOLDER}", living.__contains__)
    print(*(items := [text for other, _, text in found if other == kind]), sep="\n")
    return items
