"""What a script has for running a user's command under faults. Scripts carry this source.

The script starts the command, and has each Python below it import a copy of the script as soon as
torch is there. That copy watches the loaders, and reports to the supervisor.
"""

import collections
import contextlib
import os
import pathlib
import pickle
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from loaderproof.linux.namespaces import mount_layer
from loaderproof.model.action import Inside, Step, perform
from loaderproof.model.events import (
    Absent,
    Batch,
    EpochBegan,
    Error,
    Event,
    Fault,
    Missed,
    Unavailable,
    Update,
)
from loaderproof.standalone.supervisor import Job, Reached, isolate, tell

_SITECUSTOMIZE = """
import importlib.util, sys

class AfterTorch:
    is_searching = False

    def find_spec(self, name, path=None, target=None):
        if name != "torch" or self.is_searching:
            return None
        self.is_searching = True
        spec = importlib.util.find_spec(name)
        self.is_searching = False
        execute = spec and spec.loader.exec_module

        def execute_and_attach(module):
            execute(module)
            # It is only half imported if it is what asks for torch, as in a spawned worker.
            getattr(importlib.import_module("repro_injector"), "attach", lambda: None)()

        if spec:
            spec.loader.exec_module = execute_and_attach
        return spec

sys.meta_path.insert(0, AfterTorch())
"""


class Link:
    """A process's line to the supervisor."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps

    def become_trainer(self) -> None:
        pass

    def tell(self, event: Event) -> None:
        tell(event)

    def tell_error(self, error: BaseException) -> None:
        tell(Error(f"{type(error).__name__}: {str(error).strip()[-200:]}"))

    def stops_at(self, point: str, index: int | None = None) -> bool:
        return any((step.point, step.index) == (point, index) for step in self.steps)

    def reach(self, point: str, index: int | None = None) -> None:
        if self.stops_at(point, index):
            inside = Inside(tell, contextlib.ExitStack(), {})
            perform(tell(Reached(point, index)), self.steps, inside)


class CommandJob(Job):
    def record(self, event: Event) -> None:
        if isinstance(event, EpochBegan) and not self.has(EpochBegan):
            self.trainer = event.pid  # the command itself may be a shell or a launcher
        super().record(event)


class Ending(NamedTuple):
    """How one run of the command went."""

    status: int | None  # None if it was still running
    events: list[Event]
    log: str
    silence: float  # the seconds since its last event
    left: dict[str, int]  # how many processes and files, and the sizes of the files asked for

    @property
    def batches(self) -> dict[str, list[str]]:
        """The checksums, for each iterator."""
        found = collections.defaultdict(list)
        for batch in (event for event in self.events if isinstance(event, Batch)):
            found[batch.stream].append(batch.digest)
        return found

    @property
    def received(self) -> int:
        return sum(map(len, self.batches.values()))

    @property
    def weights(self) -> dict[str, str]:
        """The last checksum, for each rank."""
        return {event.rank: event.weights for event in self.events if isinstance(event, Update)}

    @property
    def has_landed(self) -> bool:
        kinds = set(map(type, self.events))
        return Fault in kinds and kinds.isdisjoint({Unavailable, Missed, Absent})

    def differs_from(self, sound: "Ending") -> bool:
        pairs = (zip(self.batches[name], usual) for name, usual in sound.batches.items())  # noqa: B905
        is_short = self.status == 0 and self.received < sound.received
        return is_short or any(ours != theirs for each in pairs for ours, theirs in each)


def isolate_with_layers(folders: Sequence[str]) -> Any:
    """What the run changes in these folders goes to a layer, and not to the user's files."""
    mount: Any = isolate()
    for folder in folders:
        with tempfile.TemporaryDirectory() as scratch:
            mount_layer(mount.__self__, os.path.realpath(folder), pathlib.Path(scratch))
    return mount


def become(words: Sequence[str], number: int, script: str) -> None:
    """In the supervisor's fork. ``number`` tells the script's copies which run this is."""
    os.mkdir(site := os.environ["REPRO_FOLDER"] + "/site")
    shutil.copy(script, f"{site}/repro_injector.py")
    pathlib.Path(site, "sitecustomize.py").write_text(_SITECUSTOMIZE)
    path = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))
    os.chdir(os.getcwd())  # into a layer, if one has just been put there
    tell(Reached("start"))
    os.execvpe(words[0], list(words), {**os.environ, "PYTHONPATH": path, "REPRO_RUN": str(number)})


def ending_of(start: Callable[[], Job], seconds: float, linger: float, *files: str) -> Ending:
    """Runs a job to its end in a fork, so that each run has a supervisor of its own."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        files = tuple(map(os.path.abspath, files))
        job = start()

        def look() -> None:
            silence = time.monotonic() - job.began - max((e.time for e in job.events), default=0)
            status = job.status
            job.wait_until(lambda: not job.processes(), linger)
            left = {
                "processes": len(job.processes()),
                "temp files": len(list(pathlib.Path(job.tmpdir).rglob("*"))),
                "shared memory": len(os.listdir("/dev/shm")),
            }
            left |= {file: os.path.getsize(file) for file in files if os.path.exists(file)}
            with open(writer, "wb") as pipe:
                pickle.dump(Ending(status, job.events[:], job.log, silence, left), pipe)

        job.judge(seconds, "", look)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    if not answer:
        give_up("a run could not be made here")
    ending: Ending = pickle.loads(answer)
    return ending


def give_up(reason: str) -> NoReturn:
    print(f"Unknown: {reason}", file=sys.stderr)
    sys.exit(2)
