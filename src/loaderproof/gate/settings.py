"""What to check, from ``[tool.loaderproof]`` and from the flags or the marker that override it."""

import dataclasses
import os
import shlex
import typing
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from loaderproof import adapters, scenarios
from loaderproof.gate import extension, pyproject
from loaderproof.gate.toml import ConfigError
from loaderproof.messages import hint
from loaderproof.model import bounds
from loaderproof.model.schedule import Scenario, Subject, SubjectKind
from loaderproof.model.sources import source_of
from loaderproof.model.verdict import Requirement
from loaderproof.scenarios import storage

_SUBJECTS = ("loader", "monitor", "compare_loader", "compare_monitor")


def subject_named(kind: SubjectKind, name: str) -> Subject:
    """Raises ValueError for a name that means nothing."""
    subject = Subject(kind, name)
    adapters.named(str(name))
    return subject


def _subjects(loaders: tuple[str, ...], monitors: tuple[str, ...]) -> list[Subject]:
    named = [Subject("loader", n) for n in loaders] + [Subject("monitor", n) for n in monitors]
    return list(dict.fromkeys(named))


@dataclasses.dataclass(frozen=True)
class Settings:
    """What is not set is empty or None."""

    loader: tuple[str, ...] = ()
    monitor: tuple[str, ...] = ()
    compare_loader: tuple[str, ...] = ()
    compare_monitor: tuple[str, ...] = ()
    command: str | None = None
    batches: int | None = None  # after which a command is stopped
    data: tuple[str, ...] = ()  # its files, folders and servers, which may fail
    patience: int | None = None  # the seconds that its own time-outs need
    extend: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    trials: int | None = None
    seed: int | None = None
    jobs: int | None = None
    require: Requirement | None = None
    baseline: Path | None = None
    out: Path | None = None

    @classmethod
    def checked(cls, values: dict[str, Any], folder: Path) -> "Settings":
        """From values as a user writes them. Paths start at ``folder``."""
        given = {name: value for name, value in values.items() if value is not None}
        settings = cls(**{name: _convert(name, value, folder) for name, value in given.items()})
        if settings.baseline and settings.require:
            raise ConfigError("a baseline takes the place of 'require'; give one of the two")
        for name in (name for name in _SUBJECTS if settings.command and given.get(name)):
            raise ConfigError(f"{name.replace('_', '-')} can't be used with a command")
        if not settings.judged and (empty := given.keys() & {"loader", "monitor"}):
            raise ConfigError(f"{min(empty)} is an empty list; name one as MODULE:ATTR")
        return settings

    @property
    def judged(self) -> list[Subject]:
        if self.command:
            return [Subject("command", self.command)]
        return _subjects(self.loader, self.monitor)

    @property
    def compared(self) -> list[Subject]:
        return _subjects(self.compare_loader, self.compare_monitor)

    @property
    def requirement(self) -> Requirement:
        return self.require or "safety"

    def seeds(self, trials: int | None = None) -> range:
        first = self.seed or 0
        return range(first, first + (trials or self.trials or 1))

    def select(
        self, subjects: Collection[Subject], among: Sequence[Scenario] = ()
    ) -> list[Scenario]:
        """The scenarios to run: from ``among``, or else from the catalogue and the extensions."""
        more = extension.load(self.extend)
        among = among or (*scenarios.WITH_PROGRAMS, *more.scenarios)
        selected = []
        for scenario in self._with_data({subject.kind for subject in subjects}, among):
            if scenario.kind == "command":
                batches = self.batches or scenario.schedule.workload.dataset.batches
                longest = 0 if self.batches else bounds.LONGEST_EPOCH
                schedule = dataclasses.replace(
                    scenario.schedule,
                    workload=scenario.schedule.workload.changed(
                        batches=batches, longest_epoch=longest, data=self.data
                    ),
                    patience=self.patience or 0,
                )
                scenario = dataclasses.replace(scenario, schedule=schedule)
            if more.checkers:
                checkers = tuple(dict.fromkeys(scenario.checkers + more.checkers))
                scenario = dataclasses.replace(scenario, checkers=checkers, listed=False)
            selected.append(scenario)
        return selected

    def _with_data(self, kinds: set[SubjectKind], among: Sequence[Scenario]) -> list[Scenario]:
        def matching(globs: Sequence[str]) -> list[Scenario]:
            listed = scenarios.select(globs, kinds, among)
            return [s for each in listed for s in storage.for_sources(each, self.data)]

        for glob in (glob for glob in self.only if not matching([glob])):
            example = "http://HOST:PORT" if "http" in glob else "PATH"
            raise ConfigError(f"{glob!r} needs --data {example}, to name what may fail")
        return matching(self.only)

    def over(self, table: "Settings") -> "Settings":
        """These settings, with the table's where these are silent."""
        if (table.judged or self.command) and not set(self.judged) <= set(table.judged):
            return self  # the table is about something else
        is_narrowed = 0 < len(self.judged) < len(table.judged)
        dropped = [*_SUBJECTS, "only"] if is_narrowed else []
        if self.baseline or self.require:
            dropped += ["baseline", "require"]
        kept = {name: value for name, value in vars(table).items() if name not in dropped}
        given = {name: value for name, value in vars(self).items() if value not in (None, ())}
        return Settings(**kept | given)


NAMES = tuple(field.name for field in dataclasses.fields(Settings))


def _convert(name: str, value: Any, folder: Path) -> Any:
    if name == "command":
        words = shlex.split(value) if isinstance(value, str) else value
        if isinstance(words, list | tuple) and words and all(isinstance(w, str) for w in words):
            return shlex.join(words)
        expected = "a command line, or a list of its words"
    elif name == "data":
        given = value if isinstance(value, list | tuple) else [value]
        if all(isinstance(each, str | os.PathLike) for each in given):
            try:
                return tuple(dict.fromkeys(source_of(os.fspath(each), folder) for each in given))
            except ValueError as error:
                raise ConfigError(f"data: {error}") from error
        expected = "a path or a URL, or a list of them"
    elif name in (*_SUBJECTS, "only", "extend"):
        words = tuple(value) if isinstance(value, list | tuple) else (value,)
        for word in words if name in _SUBJECTS else ():
            subject_named("loader" if name.endswith("loader") else "monitor", word)
        if all(isinstance(word, str) for word in words):
            return words
        expected = f"a {'module' if name == 'extend' else 'glob'} or a list of them"
    elif name == "require":
        if value in typing.get_args(Requirement):
            return value
        expected = "'safety' or 'recovery'"
    elif name in ("baseline", "out"):
        if isinstance(value, str | os.PathLike) and str(value) and "\0" not in str(value):
            return folder / os.path.expanduser(value)
        expected = "a path"
    else:
        least = int(name != "seed")
        if hasattr(value, "__index__") and least <= value < 2**64:
            return int(value)
        expected = f"a whole number of {least} or more"
    raise ConfigError(f"{name.replace('_', '-')} must be {expected}, not {value!r}")


def of_project(start: Path | None = None) -> Settings:
    """From the nearest pyproject.toml in or above ``start``, by default the working folder."""
    path = pyproject.nearest(start or Path.cwd())
    if path is None:
        return Settings()
    keys = [name.replace("_", "-") for name in NAMES]
    table = pyproject.table_in(path, keys)
    try:
        for key in table.keys() - keys:
            raise ConfigError(f"there is no key {key!r}; {hint(key, keys)}")
        for key, value in table.items():
            if isinstance(value, bool):
                raise ConfigError(f"{key} can't be {str(value).lower()}")
        return Settings.checked({k.replace("-", "_"): v for k, v in table.items()}, path.parent)
    except ValueError as error:
        raise ConfigError(f"{path}, [{pyproject.NAME}]: {error}") from error
