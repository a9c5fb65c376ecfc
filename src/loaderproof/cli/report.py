"""``loaderproof report``."""

import argparse
import contextlib
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from loaderproof import standalone
from loaderproof.cli import usage
from loaderproof.cli.usage import Status, UsageError
from loaderproof.harness.runner import Runner, default_jobs
from loaderproof.harness.spec import Script, import_path
from loaderproof.model import events
from loaderproof.model.history import History
from loaderproof.model.verdict import Failure
from loaderproof.report import files, upstream
from loaderproof.report.markup import printable

_COLLECT_ENV_SECONDS = 300


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "report",
        help="turn a saved failure into a standalone script and a bug report",
        epilog="It files nothing. Exit status: 0 the script reproduces the failure, 1 it does "
        "not, 2 bad usage or a bad file, 3 the script can't run on this machine.",
    )
    add = parser.add_argument
    add("failure", type=usage.saved_failure, metavar="FAILURE.json")
    add("--out", type=Path, required=True, metavar="DIR", help="for repro.py and issue.md")
    add("--trials", type=usage.positive, default=5, metavar="N", help="cold runs (default 5)")
    parser.set_defaults(run=run)


def _try_out(failure: Failure, path: Path, trials: int) -> list[History]:
    environment = ("PYTHONPATH=" + os.pathsep.join(import_path()),)
    script = Script(str(path.absolute()), (), (sys.executable,), environment)
    with contextlib.closing(Runner()) as runner:
        runner.admit(failure.subject)
        print(f"Running {path} {trials} times, each in a fresh interpreter", file=sys.stderr)
        return runner.run_scripts([script] * trials, default_jobs())


def _why_unknown(history: History) -> str | None:
    """For a run of the script that says nothing either way."""
    for event in history.of(events.Limit, events.Stall)[:1]:
        return event.text
    if history.status in (0, 1):
        return None
    return history.stderr.strip() or f"it ended with status {history.status}"


def _collect_env() -> str:
    command = [sys.executable, "-m", "torch.utils.collect_env"]
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            cwd="/",
            timeout=_COLLECT_ENV_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return "torch.utils.collect_env did not finish"
    return (
        done.stdout if done.returncode == 0 else f"torch.utils.collect_env failed:\n{done.stderr}"
    )


def run(arguments: argparse.Namespace) -> Status:
    failure, folder, trials = arguments.failure, arguments.out, arguments.trials
    try:
        source = standalone.write(failure)
    except standalone.InexpressibleError as error:
        raise UsageError(
            f"no script can be written for this failure: {error}; use 'replay'"
        ) from error
    script, issue = folder / "repro.py", folder / "issue.md"
    with usage.writing_to(folder):
        files.prepare(folder)
        for path, text in ((script, source), (issue, None)):
            if path.exists() and path.read_text(errors="replace") != text:
                raise UsageError(
                    f"{path} exists and may hold your edits; remove it or use another --out"
                )
        files.write_text(script, source)

    histories = _try_out(failure, script, trials)
    hits = [h for h in histories if h.status == 1 and standalone.MARKER in h.stderr]
    if not hits:
        if reason := next(filter(None, map(_why_unknown, histories)), None):
            print(f"{script} can't run on this machine: {printable(reason)}")
            return Status.UNJUDGED
        output = printable(histories[0].stderr.strip())
        print(
            f"{output}\n\n{script} did not reproduce the failure: 0 of {trials}. No report written."
        )
        return Status.FAILED
    program = source.partition(standalone.MACHINERY)[0].rstrip()
    evidence = upstream.Evidence(source, program, hits[0].stderr, len(hits), trials, _collect_env())
    with usage.writing_to(folder):
        files.write_text(issue, upstream.write(failure, evidence, upstream.Scrubber.here(folder)))
    print(f"{script} reproduced the failure in {len(hits)} of {trials} cold runs.")
    print(f"Read {issue} and search for duplicates before you file it. Nothing has been filed.")
    return Status.HELD
