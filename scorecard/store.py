"""One file for each loader and scenario, so that a run can stop anywhere and go on later."""

import dataclasses
from pathlib import Path

from loaderproof.model import plain
from loaderproof.model.schedule import Scenario
from loaderproof.model.verdict import Trial
from loaderproof.report import files


@dataclasses.dataclass(frozen=True)
class Record:
    loader: str
    versions: dict[str, str]  # by package, its own first
    scenario: Scenario
    trial: Trial
    tried_script: str = ""  # the text that was last run
    reproduced: bool = False


def _path(folder: Path, loader: str, scenario: Scenario) -> Path:
    return folder / "records" / loader / f"{scenario.name}.json"


def save(folder: Path, record: Record) -> None:
    path = _path(folder, record.loader, record.scenario)
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_bytes(path, plain.dumps(record))


def load(folder: Path, loader: str, scenario: Scenario) -> Record | None:
    """None if there is none, or if the scenario has changed since."""
    try:
        record = plain.loads(Record, _path(folder, loader, scenario).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return record if record.scenario == scenario else None
