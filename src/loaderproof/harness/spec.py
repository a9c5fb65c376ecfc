"""What the processes of a trial are told about it."""

import dataclasses

from loaderproof.model.schedule import Schedule, Subject


@dataclasses.dataclass(frozen=True)
class TrialSpec:
    subject: Subject
    schedule: Schedule | None  # None only imports the subject and exits
    seed: int
    folder: str  # the user's working folder
    import_path: tuple[str, ...]
    floor: float = 0  # the seconds that this subject takes to import and exit here


@dataclasses.dataclass(frozen=True)
class ProbeSpec:
    trial: TrialSpec
    address: str  # the keeper's socket
    stacks_file: str
