"""``loaderproof report``."""

import argparse
import contextlib
import dataclasses
import functools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from loaderproof import adapters, standalone
from loaderproof.cli import consent, usage
from loaderproof.cli.usage import Status, UsageError
from loaderproof.harness.runner import Runner, default_jobs
from loaderproof.harness.spec import Script, import_path
from loaderproof.harness.start.sandbox import scratch_parent
from loaderproof.model import events
from loaderproof.model.action import NotLandedError
from loaderproof.model.baseline import symptom_of
from loaderproof.model.history import History
from loaderproof.model.schedule import Subject
from loaderproof.model.verdict import Failure, Outcome
from loaderproof.report import files, harm, upstream
from loaderproof.report.markup import printable

_COLLECT_ENV_SECONDS = 300


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "report",
        help="turn saved failures into standalone scripts and bug reports",
        epilog="It files nothing. Exit status: 0 every script reproduces its failure, 1 one does "
        "not, 2 bad usage or a bad file, 3 a script can't run on this machine.",
    )
    add = parser.add_argument
    add("failures", nargs="+", metavar="FAILURE.json")
    out = "for repro.py and issue.md; with several failures, for a folder of each"
    add("--out", type=Path, required=True, metavar="DIR", help=out)
    add("--trials", type=usage.positive, default=5, metavar="N", help="cold runs (default 5)")
    add("--yes", action="store_true", help="if it is a command's, run that without asking")
    parser.set_defaults(run=run)


def _try_out(runner: Runner, failure: Failure, source: str, trials: int) -> list[History]:
    is_program = failure.subject.is_program  # which has its own interpreter and import path
    environment = () if is_program else ("PYTHONPATH=" + os.pathsep.join(import_path()),)
    is_personal = is_program or bool(failure.scenario.schedule.workload.dataset.factory)
    print(f"Running its script {trials} times, each in a fresh interpreter", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=scratch_parent()) as folder:
        os.chmod(folder, 0o755)  # a script may become another user
        files.write_text(path := Path(folder, "repro.py"), source)
        script = Script(str(path), (), (sys.executable,), environment, is_personal)
        if is_program:  # its runs would fight over its ports and files
            histories = [runner.run_script(script) for _ in range(trials)]
        else:
            histories = runner.run_scripts([script] * trials, default_jobs())
    return [dataclasses.replace(h, stderr=h.stderr.replace(f"{folder}/", "")) for h in histories]


def _why_unknown(history: History) -> str | None:
    """For a run of the script that says nothing either way."""
    for event in history.of(events.Limit, events.Stall)[:1]:
        return event.text
    if history.status in (0, 1):
        return None
    return history.stderr.strip() or f"it ended with status {history.status}"


@functools.cache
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


def _source(runner: Runner, failure: Failure) -> str:
    try:
        runs = []
        if failure.subject.is_program:  # where its faults fall depends on how it runs here
            runs = runner.runs(failure.subject, failure.scenario.schedule, failure.trial.seed)
        return standalone.write(failure, runs)
    except NotLandedError as error:
        raise standalone.InexpressibleError(error.args[0].text) from error


def _package(subject: Subject) -> str:
    """Of the project whose bug it is. For a command that is not known."""
    if subject.is_program:
        return ""
    adapter = adapters.named(subject.name)
    return adapter.package if adapter else re.split("[.:]", subject.name)[0]


def _why_not_shown(failure: Failure) -> str:
    if failure.hits < failure.trials:
        return (
            f"The failure is a race, which showed in {failure.hits} of {failure.trials} trials; "
            "more --trials may catch it."
        )
    return "It may be fixed or a race, or need the harness's own timing; 'replay --trials' tells."


def _report(runner: Runner, failure: Failure, folder: Path, trials: int) -> Status:
    source = _source(runner, failure)
    script, issue = folder / "repro.py", folder / "issue.md"
    with usage.writing_to(folder):
        files.prepare(folder)
        for path, text in ((script, source), (issue, None)):
            if path.exists() and standalone.without_rate(path.read_text(errors="replace")) != text:
                raise UsageError(
                    f"{path} exists and may hold your edits; remove it or use another --out"
                )
    runner.admit(failure.subject)
    histories = _try_out(runner, failure, source, trials)
    hits = [h for h in histories if h.status == 1 and standalone.MARKER in h.stderr]
    with usage.writing_to(folder):
        files.write_text(script, source := standalone.with_rate(source, len(hits), trials))
    if not hits:
        if reason := next(filter(None, map(_why_unknown, histories)), None):
            print(printable(f"{script} can't run on this machine: {reason}"))
            return Status.UNJUDGED
        print(printable(histories[0].stderr.strip()), end="\n\n")
        print(
            printable(f"{script} did not reproduce the failure: 0 of {trials}. No report written.")
        )
        print(_why_not_shown(failure))
        return Status.FAILED
    program = source.partition(standalone.MACHINERY)[0].rstrip()
    evidence = upstream.Evidence(source, program, hits[0].stderr, len(hits), trials, _collect_env())
    text = upstream.write(
        failure, evidence, upstream.Scrubber.here(folder), _package(failure.subject)
    )
    with usage.writing_to(folder):
        files.write_text(issue, text)
    print(printable(f"{script} reproduced the failure in {len(hits)} of {trials} cold runs."))
    if failure.trial.outcome is Outcome.CLEAN_ERROR:
        print("It ends in a clear error, so this is a wish for recovery and not a bug.")
    elif list(map(symptom_of, harm.ranked(failure.trial))) == ["clean error", harm.LITTER]:
        print(
            "Its error is a clear one, and to be spared it is only a wish for recovery. The report "
            "is about the temporary files, which do little harm."
        )
    print(
        printable(
            f"Read {issue}, add your own words, and search for duplicates before you file it."
        )
    )
    return Status.HELD


def run(arguments: argparse.Namespace) -> Status:
    failures = {Path(name): usage.saved_failure(name) for name in arguments.failures}
    is_alone = len(failures) == 1
    if len({path.stem for path in failures}) < len(failures):
        raise UsageError("two of the files have the same name; report them with an --out each")
    for failure in failures.values():
        count = consent.runs([failure.scenario], range(arguments.trials)) + arguments.trials
        consent.confirm(failure.subject, str(count), arguments.yes)
    statuses = set()
    with contextlib.closing(Runner()) as runner:
        for path, failure in failures.items():
            folder = arguments.out if is_alone else arguments.out / path.stem
            try:
                statuses.add(_report(runner, failure, folder, arguments.trials))
            except standalone.InexpressibleError as error:
                complaint = f"no script can be written for {path}: {error}; use 'replay'"
                if is_alone:
                    raise UsageError(complaint) from error
                print(printable(complaint))
                statuses.add(Status.UNJUDGED)
    print("Nothing has been filed.")
    return next((bad for bad in (Status.FAILED, Status.UNJUDGED) if bad in statuses), Status.HELD)
