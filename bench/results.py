"""The readings of one run, and their file."""

import dataclasses
import json
import statistics
from pathlib import Path

from bench.readings import Figures

_FORMAT = {"format": "loaderproof-bench", "version": 1}


@dataclasses.dataclass
class Results:
    machine: str
    readings: dict[str, list[Figures]] = dataclasses.field(default_factory=dict)  # by row name

    def values(self, row: str, figure: str) -> list[float]:
        return [reading[figure] for reading in self.readings.get(row, ()) if figure in reading]

    def median(self, row: str, figure: str) -> float | None:
        values = self.values(row, figure)
        return statistics.median(values) if values else None

    def ratio(self, row: str, base: str, figure: str, base_figure: str = "") -> float | None:
        ours, theirs = self.median(row, figure), self.median(base, base_figure or figure)
        return ours / theirs if ours is not None and theirs else None

    def save(self, path: Path) -> None:
        draft = path.with_suffix(".tmp")
        draft.write_text(json.dumps(_FORMAT | dataclasses.asdict(self), indent=1))
        draft.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Results":
        data = json.loads(path.read_text(encoding="utf-8-sig"))
        if not isinstance(data, dict) or {key: data.get(key) for key in _FORMAT} != _FORMAT:
            raise ValueError(
                f"{path} is not version {_FORMAT['version']} of the benchmark's results"
            )
        return cls(data["machine"], data["readings"])
