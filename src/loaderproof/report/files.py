"""The files that ``check --out`` writes."""

import json
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from loaderproof.model.plain import to_plain
from loaderproof.model.verdict import Requirement, Result, Trial

RESULTS_VERSION = 1
FAILURE_VERSION = 1


def prepare(folder: Path) -> None:
    """Fail now, rather than after the run, if the folder can't be written."""
    for path in (folder, folder / "failures"):
        path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=path):
            pass


def _write(path: Path, content: dict[str, Any]) -> None:
    """A write that fails leaves the old file as it was."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(json.dumps(content, indent=1) + "\n")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _failure_name(result: Result) -> str:
    stem = f"{result.subject.name}--{result.scenario.name}"
    return "failures/" + re.sub(r"[^\w.-]", "-", stem) + ".json"


def _summarise(trial: Trial) -> dict[str, Any]:
    findings = [{"outcome": f.outcome.value, "summary": f.summary} for f in trial.findings]
    return {"seed": trial.seed, "outcome": trial.outcome.value, "findings": findings}


def write(folder: Path, results: Sequence[Result], requirement: Requirement) -> None:
    rows = []
    for result in results:
        failed, name = result.failures(requirement), _failure_name(result)
        if failed:
            failure = {
                "format": "loaderproof-failure",
                "version": FAILURE_VERSION,
                "subject": to_plain(result.subject),
                "scenario": to_plain(result.scenario),
                "requirement": requirement,
                "hits": len(failed),
                "trials": len(result.trials),
                "trial": to_plain(failed[0]),
            }
            _write(folder / name, failure)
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
    _write(folder / "results.json", {**header, "requirement": requirement, "results": rows})
