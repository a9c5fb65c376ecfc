"""What the processes of a trial are told about it."""

import dataclasses
import os

from loaderproof.harness import effects
from loaderproof.model.schedule import Schedule, Subject


@dataclasses.dataclass(frozen=True)
class Script:
    """A program that injects its own fault. The trial only contains it and keeps its output."""

    path: str
    arguments: tuple[str, ...] = ()
    interpreter: tuple[str, ...] = ()  # a command; with none it runs warm, in a fork of the zygote
    environment: tuple[str, ...] = ()  # NAME=VALUE


@dataclasses.dataclass(frozen=True)
class TrialSpec:
    subject: Subject | None  # None for a script
    schedule: Schedule | None  # None only imports the subject and exits
    seed: int
    folder: str  # the user's working folder
    import_path: tuple[str, ...]
    floor: float = 0  # the seconds that this subject takes to import and exit here
    script: Script | None = None
    patience: float = 0  # the seconds for which a command may be idle of its own accord


@dataclasses.dataclass(frozen=True)
class ProbeSpec:
    trial: TrialSpec
    address: str  # the keeper's socket
    stacks_file: str
    lines_file: str  # see ``lineboard``

    @property
    def effects_folder(self) -> str:
        return os.path.join(os.path.dirname(self.stacks_file), effects.FOLDER)
