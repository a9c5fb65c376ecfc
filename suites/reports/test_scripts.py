"""Generated scripts show a failure where it is, and only there. `make reports` tries them all."""

import ast
import dataclasses
import sys

import pytest

from fixtures.checks import ROOT
from loaderproof import scenarios
from loaderproof.harness.spec import Script
from loaderproof.model.history import Event, History
from loaderproof.model.schedule import Subject
from loaderproof.model.verdict import Failure, Finding, Outcome, Trial
from loaderproof.report import reproducer

TORCH = Subject("loader", "torch.utils.data:DataLoader")
LOGGER = Subject("monitor", "fixtures.psutil_logger:sample")


def broken_monitor(name):
    return Subject("monitor", f"fixtures.broken_monitors:{name}")


@pytest.mark.parametrize(
    ("outcome", "kind"),
    [(Outcome.HANG, ""), (Outcome.LEAK, "temp files"), (Outcome.ABORT, "SIGABRT")],
)
def test_every_scenario_can_be_written_briefly_with_no_import_of_ours(outcome, kind):
    trial = Trial(0, History((Event("exit", numbers=(0,)),)), (Finding(outcome, "", kind=kind),))
    for scenario in scenarios.CATALOGUE:
        subject = Subject(scenario.kind, "theirs:Subject")
        text = reproducer.write(Failure(subject, scenario, "safety", 1, 1, trial))
        imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import)]
        modules = {alias.name for node in imports for alias in node.names}
        assert modules - sys.stdlib_module_names <= {"torch"}, scenario.name
        assert len(list(filter(None, text.splitlines()))) <= 80, scenario.name


@pytest.mark.parametrize(
    ("subject", "name"),
    [
        (TORCH, "signal/term-in-checkpoint"),
        (TORCH, "kill/trainer-worker-mid-write"),
        (LOGGER, "monitor/undumpable-child"),
        (broken_monitor("ReportsZeroForUnknown"), "monitor/proc-denied"),
        (broken_monitor("LeaksOnRefusal"), "monitor/undumpable-child"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_script_shows_the_failure_and_is_quiet_about_ours(runner, tmp_path, subject, name):
    (scenario,) = scenarios.select([name], [subject.kind])
    trial = runner.run_trial(subject, scenario, 0)
    if trial.history.of("unavailable"):
        pytest.skip(trial.findings[0].summary)
    failure = Failure(subject, scenario, "safety", 1, 1, trial)
    ours = "loaderproof:" + {"loader": "DataLoader", "monitor": "Monitor"}[subject.kind]
    fixed = dataclasses.replace(failure, subject=Subject(subject.kind, ours))

    scripts = []
    for folder, case in ((tmp_path / "bad", failure), (tmp_path / "fixed", fixed)):
        folder.mkdir()
        if case.subject in (TORCH, LOGGER):
            (folder / "loaderproof.py").write_text("raise ImportError('not installed here')")
        (folder / "repro.py").write_text(reproducer.write(case))
        command = (sys.executable,)
        scripts.append(Script(str(folder / "repro.py"), (), command, (f"PYTHONPATH={ROOT}",)))
    shown, quiet = runner.run_scripts(scripts, 2)

    assert shown.status == 1, shown.stderr
    assert shown.stderr.splitlines()[-1].startswith(reproducer.MARKER)
    assert quiet.status == 0, quiet.stderr
    assert shown.of("leak") == quiet.of("leak") == []
