"""What ``fuzz`` and ``diff`` share: saving and showing a failure as soon as it is found."""

from collections.abc import Sequence
from pathlib import Path

from loaderproof.cli import usage
from loaderproof.model.ruling import Ruling
from loaderproof.model.verdict import Failure, Result
from loaderproof.report import files, terminal


def announce(out: Path | None, failure: Failure, notes: Sequence[str]) -> None:
    if out:
        with usage.writing_to(out):
            notes = [*notes, f"saved: {files.write_failure(out, failure)}"]
    result = Result(failure.subject, failure.scenario, (failure.trial,))
    ruling = Ruling.by_requirement(result, failure.requirement)
    terminal.print_failure(f"FOUND {failure.trial.findings[0].signature}", ruling, notes)
