"""A limit of the harness's is never the subject's failure."""

from collections.abc import Sequence

from loaderproof.model.history import History
from loaderproof.model.verdict import Finding, Outcome


def excuse(findings: Sequence[Finding], history: History) -> list[Finding]:
    """A trial that was cut short is unknown. Only wrong data that it had delivered still counts."""
    for limit in history.of("limit")[:1]:
        wrong = [finding for finding in findings if finding.outcome is Outcome.WRONG_DATA]
        return [*wrong, Finding(Outcome.UNKNOWN, limit.text)]
    return list(findings)
