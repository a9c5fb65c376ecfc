"""The files that ``check --out`` writes, and that ``replay`` and ``report`` read."""

import contextlib
import json
import os
import re
import shutil
import tempfile
import zlib
from pathlib import Path
from typing import Any

import loaderproof.faults  # noqa: F401  (a stored schedule names its classes)
from loaderproof.messages import too_new
from loaderproof.model import migrations, plain
from loaderproof.model.ruling import Run
from loaderproof.model.verdict import Failure, Result, Trial
from loaderproof.report.markup import capped

RESULTS_VERSION = 2  # it only added fields and words to version 1
FAILURE_VERSION = 4
_FAILURE_FORMAT = "loaderproof-failure"
_MAX_SUMMARY = 1000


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
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # some filesystems report a full disk only now
        with contextlib.suppress(OSError):
            shutil.copymode(path, draft)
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
    is_distinct = case.scenario.listed and not case.subject.is_program
    if not is_distinct or len(os.fsencode(safe)) > 200:
        ending = os.fsencode(safe)[-120:].decode(errors="ignore")
        safe = f"{ending.lstrip('-.')}-{zlib.crc32(os.fsencode(stem)):08x}"
    return f"failures/{safe}.json"


def write_failure(folder: Path, failure: Failure) -> Path:
    path = folder / _failure_name(failure)
    header = {"format": _FAILURE_FORMAT, "version": FAILURE_VERSION}
    _write_json(path, {**header, **plain.to_plain(failure)})
    return path


def _summarise(trial: Trial) -> dict[str, Any]:
    findings = [
        {"outcome": finding.outcome.value, "summary": capped(finding.summary, _MAX_SUMMARY)}
        for finding in trial.findings
    ]
    outcome = {"outcome": trial.outcome.value, "slow_seconds": trial.delay}
    return {"seed": trial.seed, **outcome, "findings": findings}


def write(folder: Path, run: Run) -> None:
    rows = []
    for ruling in run.rulings:
        result, name = ruling.result, _failure_name(ruling.result)
        if failure := ruling.failure:
            write_failure(folder, failure)
        else:
            (folder / name).unlink(missing_ok=True)  # an earlier run's, which no longer holds
        rows.append(
            {
                "kind": result.subject.kind,
                "subject": result.subject.name,
                "scenario": result.scenario.name,
                "outcome": result.outcome.value,
                "standing": ruling.standing.value,
                "note": capped(ruling.note, _MAX_SUMMARY),
                "failure": name if failure else None,
                "trials": [_summarise(trial) for trial in result.trials],
            }
        )
    header = {"format": "loaderproof-results", "version": RESULTS_VERSION}
    measure = {"requirement": run.requirement, "baseline": run.baseline}
    _write_json(folder / "results.json", {**header, **measure, "results": rows})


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
        raise plain.FormatError(too_new(version, FAILURE_VERSION))
    try:
        if type(version) is not int or version < 1:
            raise plain.FormatError(f"its version can't be {json.dumps(version)}")
        if version < 4:
            migrations.upgrade_failure(content)
        return plain.from_plain(Failure, content)
    except KeyError as error:
        raise plain.FormatError(f"is damaged: it lacks {error}") from error
    except (ValueError, TypeError, IndexError, AttributeError) as error:
        raise plain.FormatError(f"is damaged: {error}") from error
