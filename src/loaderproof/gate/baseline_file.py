"""A baseline on disk. An update changes only the lines that it must, and keeps comments."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loaderproof.gate import toml
from loaderproof.gate.changes import Change
from loaderproof.gate.toml import ConfigError
from loaderproof.messages import closest, hint, too_new
from loaderproof.model.baseline import Baseline, Entry
from loaderproof.model.verdict import Result
from loaderproof.report import files
from loaderproof.scenarios import WITH_PROGRAMS

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

VERSION = 2  # which added rates and outcomes to 1
_FORMAT = "loaderproof-baseline"
_KEYS = ("format", "version", "scenarios")
_EMPTY = f"""\
# What each fault scenario is known to end in. `loaderproof check` fails on anything worse.
# "sometimes" marks a race, and "(1 of 12)" says in how many trials it showed. A rate is optional.
# Edit it by hand, or run `loaderproof check --update-baseline`.
format = "{_FORMAT}"
version = {VERSION}

[scenarios]
"""


def _entry(name: str, value: Any) -> Entry:
    words = value if isinstance(value, list) else [value]
    try:
        if not words or not all(isinstance(word, str) for word in words):
            raise ValueError(f'it must be as in "recovered" or ["hang", "noise"], not {value!r}')
        return Entry.parse(words)
    except ValueError as error:
        raise ValueError(f"scenario {name!r}: {error}") from error


def _check_spelling(names: Sequence[str]) -> None:
    """A name that is close to none may be the user's own, or a later release's."""
    listed = [scenario.name for scenario in WITH_PROGRAMS]
    lacking = [name for name in listed if name not in names]
    for name in names:
        if name not in listed and (near := closest(name, lacking, cutoff=0.9)):
            raise ValueError(f"there is no scenario {name!r}; did you mean {near!r}?")


def _entries(path: Path, document: "TOMLDocument") -> Baseline:
    content = document.unwrap()
    if content.get("format") != _FORMAT:
        raise ConfigError(f'{path} is not a baseline: it lacks the line format = "{_FORMAT}"')
    version = content.get("version")
    if type(version) is int and version > VERSION:
        raise ConfigError(f"{path} {too_new(version, VERSION)}")
    try:
        for key in content.keys() - _KEYS:
            advice = hint(key, _KEYS, "scenarios go below [scenarios]")
            raise ValueError(f"there is no key {key!r}; {advice}")
        if type(version) is not int or version < 1:
            raise ValueError(f"version must be a number from 1 to {VERSION}, not {version!r}")
        if not isinstance(content.get("scenarios"), dict):
            raise ValueError("it has no table [scenarios]")
        _check_spelling(list(content["scenarios"]))
        return {name: _entry(name, value) for name, value in content["scenarios"].items()}
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from error


def read(path: Path) -> Baseline:
    if not os.path.lexists(path):
        raise ConfigError(f"there is no baseline {path}; 'check --update-baseline' writes one")
    return _entries(path, toml.parse(path, toml.read_text(path)))


def _document(path: Path) -> "TOMLDocument":
    text = toml.read_text(path) if os.path.exists(path) else ""
    return toml.parse(path, text if text.strip() else _EMPTY)


def prepare(path: Path) -> None:
    """Fail now, rather than after the run, if it can't be updated."""
    _entries(path, _document(path))
    files.prepare(path.resolve().parent)


def _is_worth_writing(new: Entry, old: Entry) -> bool:
    """A steady entry that has only been seen again keeps its line, unless its record is shorter."""
    if (new.always, new.sometimes, new.is_unknown) != (old.always, old.sometimes, old.is_unknown):
        return True
    is_raised = any(new.rates.get(race) != old.rates.get(race) for race in new.sometimes)
    return is_raised or new.trials > old.trials > 0


def update(path: Path, results: Sequence[Result]) -> list[Change]:
    document = _document(path)
    before, changes = _entries(path, document), []
    for result in results:
        old = before.get(result.scenario.name)
        new = Entry.observed(result.trials, old)
        if old is None or _is_worth_writing(new, old):
            words = new.words
            document["scenarios"][result.scenario.name] = words if len(words) > 1 else words[0]
            changes.append(Change(result, old, new))
    if changes:
        document["version"] = VERSION
        files.write_text(path.resolve(), document.as_string().replace("\n", toml.line_end_of(path)))
    return changes
