"""What the searches share: showing a failure as soon as it is found, and what to do with it."""

from collections.abc import Sequence
from pathlib import Path

from loaderproof.cli import usage
from loaderproof.model.ruling import Ruling
from loaderproof.model.verdict import Failure, Result
from loaderproof.report import files, quoting, terminal


def announce(out: Path | None, verbose: bool, failure: Failure, notes: Sequence[str]) -> None:
    if out:
        with usage.writing_to(out):
            notes = [*notes, f"saved: {files.write_failure(out, failure)}"]
    result = Result(failure.subject, failure.scenario, (failure.trial,))
    ruling = Ruling.by_requirement(result, failure.requirement)
    terminal.print_failure(
        f"FOUND {failure.trial.findings[0].signature}", ruling, notes, verbose=verbose
    )


def advise(out: Path | None, verbose: bool) -> None:
    """After a search that has found something."""
    if out:
        saved = quoting.join([str(out / "failures")])
        advice = f"To make scripts and bug reports: loaderproof report {saved}/*.json --out report"
    else:
        advice = "Add --out DIR to save each failure, for 'loaderproof replay' and 'report'."
    terminal.print_advice("" if verbose else "--verbose shows the evidence.", advice)
