"""Asks before a user's program is run and killed many times."""

import sys
from collections.abc import Sequence

from loaderproof.cli.usage import UsageError
from loaderproof.model.schedule import Scenario, Subject
from loaderproof.report.markup import printable


def runs(scenarios: Sequence[Scenario], seeds: range) -> int:
    """Two have no fault. A training is started again after each of its steps."""
    restarts = sum(len(s.schedule.steps) for s in scenarios if s.kind == "training")
    return 2 + (len(scenarios) + restarts) * len(seeds)


def confirm(subject: Subject, runs: str, yes: bool) -> None:
    if not subject.is_program:
        return
    print(
        f"This runs the command below {runs} times in this folder, and kills or interrupts most of "
        "those runs. It may overwrite its own checkpoints, logs and other outputs, or leave them "
        "half written, and whatever else it does, such as logging to a service, happens each time."
        f"\n\n    {printable(subject.name)}\n"
        + (f"    {printable(subject.again)}\n" if subject.again else ""),
        file=sys.stderr,
    )
    if yes:
        return
    if not sys.stdin or not sys.stdin.isatty():
        raise UsageError("nothing was run: there is no terminal to confirm on, so pass --yes")
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UsageError("nothing was run")
