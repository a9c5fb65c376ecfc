"""Runs one loader's missing trials, in the environment that has that loader."""

import contextlib
import dataclasses
import functools
import os
import platform
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from loaderproof import adapters, standalone
from loaderproof.harness.runner import Runner
from loaderproof.harness.spec import Script
from loaderproof.model.schedule import Scenario, Subject
from scorecard import store
from scorecard.cells import Cell, Grade


def versions_of(loader: str) -> dict[str, str]:
    packages = (*adapters.BUILT_IN[loader].packages, "torch")
    found = {package: adapters.version(package) or "missing" for package in packages}
    return found | {"Python": platform.python_version()}


def measure(
    folder: Path, loader: str, scenarios: Sequence[Scenario], jobs: int, *, again: bool
) -> None:
    subject, versions = Subject("loader", loader), versions_of(loader)
    records = (store.load(folder, loader, scenario) for scenario in scenarios)
    done = [r.scenario for r in records if r and r.versions == versions and not again]
    cases = [(subject, scenario) for scenario in scenarios if scenario not in done]
    if not cases:
        return
    with contextlib.closing(Runner()) as runner:
        for count, result in enumerate(runner.run_all(cases, [0], jobs), 1):
            store.save(folder, store.Record(loader, versions, result.scenario, result.worst))
            outcome = result.outcome.value
            print(f"[{count}/{len(cases)}] {loader} {result.scenario.name}: {outcome}", flush=True)


def try_scripts(folder: Path, cells: Sequence[Cell], jobs: int, *, every: bool) -> None:
    """Run the scripts of failed cells: every one, or one for each cause."""
    due: dict[object, tuple[Cell, str]] = {}
    for cell in (cell for cell in cells if cell.grade is Grade.FAILED):
        with contextlib.suppress(standalone.InexpressibleError):
            due.setdefault(cell.name if every else cell.reading or cell.name, (cell, cell.script()))
    untried = [(cell, text) for cell, text in due.values() if cell.record.tried_script != text]
    if not untried:
        return
    with tempfile.TemporaryDirectory() as scripts, contextlib.closing(Runner()) as runner:
        os.chmod(scripts, 0o755)  # some scripts go on as another user
        work = []
        for number, (_, text) in enumerate(untried):
            (path := Path(scripts, f"repro_{number}.py")).write_text(text, "utf-8")
            work.append(
                functools.partial(runner.run_script, Script(str(path), (), (sys.executable,)))
            )
        for number, history in runner.in_parallel(work, jobs):
            cell, text = untried[number]
            shown = history.status == 1 and standalone.MARKER in history.stderr
            store.save(
                folder, dataclasses.replace(cell.record, tried_script=text, reproduced=shown)
            )
            print(
                f"{cell.loader} {cell.name}: its script {'shows it' if shown else 'DOES NOT'}",
                flush=True,
            )
