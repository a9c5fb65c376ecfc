"""The files that ``check --out`` writes, and that ``replay`` and ``report`` read."""

import json
import os
import re
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from loaderproof.model import plain
from loaderproof.model.verdict import Failure, Requirement, Result, Trial

RESULTS_VERSION = 1
FAILURE_VERSION = 2  # which only added fields and words to 1
_FAILURE_FORMAT = "loaderproof-failure"


def prepare(*folders: Path) -> None:
    """Fail now, rather than after the run, if a folder can't be written."""
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            pass


def write_bytes(path: Path, content: bytes) -> None:
    """A write that fails leaves the old file as it was."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def _write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=1) + "\n")


def _failure_name(case: Result | Failure) -> str:
    stem = f"{case.subject.name}--{case.scenario.name}"
    safe = re.sub(r"[^\w.-]", "-", stem)
    is_distinct = case.scenario.listed and case.subject.kind != "command"
    if not is_distinct or len(os.fsencode(safe)) > 200:
        safe = f"{safe[-50:].lstrip('-.')}-{zlib.crc32(os.fsencode(stem)):08x}"
    return f"failures/{safe}.json"


def write_failure(folder: Path, failure: Failure) -> Path:
    path = folder / _failure_name(failure)
    header = {"format": _FAILURE_FORMAT, "version": FAILURE_VERSION}
    _write_json(path, {**header, **plain.to_plain(failure)})
    return path


def _summarise(trial: Trial) -> dict[str, Any]:
    findings = [{"outcome": f.outcome.value, "summary": f.summary} for f in trial.findings]
    return {"seed": trial.seed, "outcome": trial.outcome.value, "findings": findings}


def write(folder: Path, results: Sequence[Result], requirement: Requirement) -> None:
    rows = []
    for result in results:
        failed, name = result.failures(requirement), _failure_name(result)
        if failed:
            failure = Failure(
                result.subject,
                result.scenario,
                requirement,
                len(failed),
                len(result.trials),
                failed[0],
            )
            write_failure(folder, failure)
        else:
            (folder / name).unlink(missing_ok=True)  # an earlier run's, which no longer holds
        rows.append(
            {
                "kind": result.subject.kind,
                "subject": result.subject.name,
                "scenario": result.scenario.name,
                "outcome": result.outcome.value,
                "failure": name if failed else None,
                "trials": [_summarise(trial) for trial in result.trials],
            }
        )
    header = {"format": "loaderproof-results", "version": RESULTS_VERSION}
    _write_json(folder / "results.json", {**header, "requirement": requirement, "results": rows})


def read_failure(path: Path) -> Failure:
    """Raises ``FormatError``, in words for the user, if the file is anything else."""
    try:
        content = json.loads(path.read_bytes())  # which also copes with a BOM and UTF-16
    except OSError as error:
        raise plain.FormatError(f"can't be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise plain.FormatError(f"is damaged or is not JSON: {error}") from error
    if not isinstance(content, dict) or content.pop("format", None) != _FAILURE_FORMAT:
        raise plain.FormatError(
            "is not a saved failure; 'loaderproof check --out DIR' puts those in DIR/failures/"
        )
    version = content.pop("version", None)
    if type(version) is int and version > FAILURE_VERSION:
        raise plain.FormatError(
            f"has format version {version}, and this loaderproof reads up to {FAILURE_VERSION}; "
            "upgrade loaderproof"
        )
    try:
        if type(version) is not int or version < 1:
            raise plain.FormatError(f"its version can't be {json.dumps(version)}")
        return plain.from_plain(Failure, content)
    except plain.FormatError as error:
        raise plain.FormatError(f"is damaged: {error}") from error
