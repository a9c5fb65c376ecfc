"""What the processes of a trial are told about it."""

import dataclasses
import json
import os
import sys
from typing import TypeVar

from loaderproof.harness import effects
from loaderproof.harness.limits import Limits
from loaderproof.model import imports, plain
from loaderproof.model.schedule import Schedule


@dataclasses.dataclass(frozen=True)
class Script:
    """A program that injects its own fault. The trial only contains it and keeps its output."""

    path: str
    arguments: tuple[str, ...] = ()
    interpreter: tuple[str, ...] = ()  # a command; with none it runs warm, in a fork of the zygote
    environment: tuple[str, ...] = ()  # NAME=VALUE
    runs_users_code: bool = False  # which may need the user's staged files, and all the machine


def import_path() -> tuple[str, ...]:
    """Where subjects are looked for: the working folder, then wherever this process would look."""
    return tuple(os.path.abspath(entry) for entry in ["", *sys.path])


@dataclasses.dataclass(frozen=True)
class TrialSpec:
    schedule: Schedule | None  # None only imports the subject and exits
    seed: int = 0
    # The trainer is one of three things: a driver with its subject, a command, or a script.
    # MODULE:ATTR of a ``probe.program.Driver``; for a command, of what each interpreter calls.
    driver: str = ""
    subject: str = ""  # MODULE:ATTR
    command: tuple[str, ...] = ()
    script: Script | None = None
    output: str = ""  # the folder in which a command keeps its checkpoints
    floor: float = 0  # the seconds that this subject takes to start and exit here
    patience: float = 0  # the seconds for which it may be idle of its own accord
    limits: Limits = dataclasses.field(default_factory=Limits)
    folder: str = dataclasses.field(default_factory=os.getcwd)
    import_path: tuple[str, ...] = dataclasses.field(default_factory=import_path)


@dataclasses.dataclass(frozen=True)
class ProbeSpec:
    trial: TrialSpec
    address: str  # the keeper's socket
    stacks_file: str
    lines_file: str  # see ``lineboard``
    keeper: int = dataclasses.field(default_factory=os.getpid)  # which makes this

    @property
    def folder(self) -> str:
        """The trial's own. What is left there is no leak."""
        return os.path.dirname(self.stacks_file)

    @property
    def effects_folder(self) -> str:
        return os.path.join(self.folder, effects.FOLDER)


Spec = TypeVar("Spec", TrialSpec, ProbeSpec)


def load(kind: type[Spec], raw: str | bytes) -> Spec:
    """Its schedule may name a fault of the user's, which is found where the runner found it."""
    content = json.loads(raw)
    with imports.searching(content.get("trial", content)["import_path"]):
        return plain.from_plain(kind, content)
