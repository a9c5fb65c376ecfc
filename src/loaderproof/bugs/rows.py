"""Runs an experiment's script against one release, and counts what came of it."""

import dataclasses
import platform
import re
import sys

from loaderproof import adapters
from loaderproof.bugs import environments
from loaderproof.bugs.catalogue import Experiment
from loaderproof.harness.runner import Runner, default_jobs
from loaderproof.harness.spec import Script
from loaderproof.model import events
from loaderproof.model.history import History
from loaderproof.report import failure

_CONTROLS = 2
_CANNOT_RUN = re.compile(r"(?m)^Can't run here: (.*)")


@dataclasses.dataclass(frozen=True)
class Row:
    label: str
    expects_bug: bool
    is_ours: bool = False
    unavailable: str = ""  # why it did not run
    trials: int = 0
    hits: tuple[str, ...] = ()  # the outputs that show the bug's own signature
    other_failures: tuple[str, ...] = ()
    controls: int = 0
    failed_controls: tuple[str, ...] = ()

    @property
    def complaint(self) -> str:
        """What is not as it should be."""
        if self.failed_controls:
            return "it fails even with no fault"
        if self.is_ours and (self.hits or self.other_failures):
            return "it did not hold"
        if self.expects_bug and self.trials and not self.hits:
            return "the bug did not show"
        return ""


def _output(history: History) -> str:
    troubles = history.of(events.Stall, events.Leak, events.Missed)
    notes = [f"[{failure.describe(event, failure.worker_names(history))}]" for event in troubles]
    return "\n".join([history.stderr.rstrip(), *notes])


def _why_unknown(history: History) -> str | None:
    """A script that this machine refuses, or that meets a limit of ours, shows nothing."""
    for event in history.of(events.Limit)[:1]:
        return event.text
    return next(iter(_CANNOT_RUN.findall(history.stderr)), None) if history.status == 2 else None


def _measure(runner: Runner, experiment: Experiment, row: Row, script: Script, trials: int) -> Row:
    def shows_bug(history: History) -> bool:
        return bool(re.search(experiment.signature, history.stderr, re.DOTALL))

    def failed(history: History) -> bool:
        # Others' leftovers are not what is being shown here. Ours must have none.
        leaked = row.is_ours and history.of(events.Leak)
        return bool(leaked) or history.status != 0

    control = dataclasses.replace(script, arguments=(*script.arguments, "--no-fault"))
    histories = runner.run_scripts([script] * trials + [control] * _CONTROLS, default_jobs())
    if reason := next(filter(None, map(_why_unknown, histories)), None):
        return dataclasses.replace(row, unavailable=reason)
    faulty, controls = histories[:trials], histories[trials:]
    return dataclasses.replace(
        row,
        trials=trials,
        hits=tuple(h.stderr for h in faulty if shows_bug(h)),
        other_failures=tuple(_output(h) for h in faulty if failed(h) and not shows_bug(h)),
        controls=_CONTROLS,
        failed_controls=tuple(_output(h) for h in controls if failed(h) or shows_bug(h)),
    )


def old(runner: Runner, experiment: Experiment, trials: int, own_python: str | None) -> Row:
    release = experiment.old
    assert release is not None
    try:
        python = own_python or environments.obtain(release)
        label = environments.describe(python, release.package) if own_python else release.label
    except environments.UnavailableError as error:
        return Row(release.label, expects_bug=True, unavailable=str(error))
    script = Script(str(experiment.path), (), environments.command_of(python), release.environment)
    return _measure(runner, experiment, Row(label, expects_bug=True), script, trials)


def _current(experiment: Experiment, *arguments: str) -> Script:
    return Script(str(experiment.path), arguments, (sys.executable,) if experiment.cold else ())


def today(runner: Runner, experiment: Experiment, trials: int) -> Row:
    if not (version := adapters.version(experiment.package)):
        reason = f"it is not installed; run: pip install {experiment.package}"
        return Row(experiment.package, expects_bug=experiment.alive_today, unavailable=reason)
    label = f"Python {platform.python_version()}, {experiment.package} {version}"
    row = Row(label, expects_bug=experiment.alive_today)
    return _measure(runner, experiment, row, _current(experiment), trials)


def ours(runner: Runner, experiment: Experiment, trials: int) -> Row:
    row = Row(experiment.ours.replace(":", "."), expects_bug=False, is_ours=True)
    return _measure(
        runner, experiment, row, _current(experiment, "--subject", experiment.ours), trials
    )
