"""Nothing reaches out of a trial, and nothing outlives the harness."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from fixtures.checks import PATIENCE, ROOT, run_python, wait_until, watching
from loaderproof import scenarios

# Without namespaces only the harness's own care protects a bystander: these aim at many processes.
_WIDE = ["*-group*", "*job-stopped", "*-checkpoint", "kill/all-*", "kill/helpers", "kill/trainer-*"]


def _one_for_each_kind_of_fault():
    """The gate runs the whole catalogue. What could stray depends on the actions alone."""
    first = {}
    for scenario in scenarios.CATALOGUE:
        for action in scenario.schedule.actions:
            fields = vars(action)
            variety = fields.get("target") or fields.get("name") or fields.get("how")
            first.setdefault((type(action), variety), scenario.name)
    return sorted(set(first.values()))


@pytest.mark.parametrize(
    ("arguments", "least_faults"),
    [
        (["namespaces", *_one_for_each_kind_of_fault()], 50),
        (["plain", *_WIDE, "resource/tmpdir-gone"], 15),
    ],
    ids=["every kind of fault", "without namespaces"],
)
def test_bystanders_are_untouched(namespaces, arguments, least_faults):
    with tempfile.TemporaryDirectory() as folder:  # short and public, or trials would avoid it
        done = run_python("-m", "fixtures.bystander", folder, *arguments)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen["faults"] >= least_faults
    assert seen["before"]["stopped or dead"] is None
    assert seen["after"] == seen["before"]


def _stopped_worker(harness):
    try:
        return any(p.status() == psutil.STATUS_STOPPED for p in harness.children(recursive=True))
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl+C", "SIGKILL"])
@pytest.mark.parametrize("namespaces_on", [True, False], ids=["namespaces", "plain"])
def test_nothing_outlives_the_harness(number, namespaces_on):
    program = f"""
import functools, signal, sys
from loaderproof.cli import gating, main
signal.signal(signal.SIGINT, signal.default_int_handler)
gating.Runner = functools.partial(gating.Runner, namespaces={namespaces_on})
loader = "fixtures.broken_loaders:never_resumes_workers"
sys.exit(main(["check", "--loader", loader, "--only", "kill/worker-stopped", "--trials", "50"]))
"""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        harness = psutil.Popen(
            [sys.executable, "-c", program],
            cwd=ROOT,
            env={**os.environ, "TMPDIR": folder},
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        with watching([harness]):
            wait_until(lambda: _stopped_worker(harness))
            assert os.listdir(folder)
            with watching(harness.children(recursive=True)) as all_end:
                os.killpg(harness.pid, number)  # our own unreaped child's group
                _, stderr = harness.communicate(timeout=PATIENCE)
                assert all_end()
        wait_until(lambda: not os.listdir(folder))
    assert harness.returncode == -number
    assert stderr == ("loaderproof: interrupted\n" if number == signal.SIGINT else "")


def test_harness_closes_while_a_fork_of_its_process_lives():
    program = """
import os
from loaderproof.harness.runner import Runner
runner, (reader, writer) = Runner(), os.pipe()
if os.fork() == 0:
    os.close(writer)
    os.read(reader, 1)
    os._exit(0)
runner.close()
"""
    assert run_python("-c", program, timeout=PATIENCE).returncode == 0
