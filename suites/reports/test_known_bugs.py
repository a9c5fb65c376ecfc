"""``loaderproof repro``, without its downloads. `make repro` runs it on the real old releases."""

import ast
import concurrent.futures
import os
import platform
import re
import socket
import sys

import psutil
import pytest

from fixtures.checks import ROOT
from loaderproof.bugs import environments, rows
from loaderproof.bugs.catalogue import BUGS, Release
from loaderproof.bugs.rows import Row
from loaderproof.cli import main
from loaderproof.harness.spec import Script

TODAY = Release(platform.python_version(), "psutil", psutil.__version__)
pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="the old releases exist only for x86_64"
)


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "loaderproof"


@pytest.fixture
def builds(monkeypatch, cache):
    monkeypatch.setattr(
        environments, "_BUILDER", (sys.executable, ROOT / "fixtures/fake_builder.py")
    )
    return lambda: len((cache / "builds").read_text().split())


def test_every_script_is_listed_short_and_imports_nothing_of_ours():
    paths = {experiment.path for bug in BUGS for experiment in bug.experiments}
    assert {path.name for path in paths} == {path.name for path in ROOT.glob("repro/*.py")}
    for path in paths:
        assert "loaderproof" not in ast.dump(ast.parse(path.read_text()))
        assert len(path.read_text().splitlines()) <= 80


def test_exit_hang_shows_although_dill_is_installed(runner):
    pytest.importorskip("dill", reason="dill is not installed")
    (bug,) = [bug for bug in BUGS if bug.name == "exit-hang"]
    experiment = bug.experiments[0]
    # Without the tests' quick start, whose frozen heap changes what is collected at exit.
    script = Script(str(experiment.path), (), (sys.executable,), ("PYTHONPATH=",))
    history = runner.run_script(script)
    assert re.search(experiment.signature, history.stderr, re.DOTALL), history.stderr


def test_script_that_the_machine_refuses_gives_a_row_that_did_not_run(runner, monkeypatch):
    (bug,) = [bug for bug in BUGS if bug.name == "ctrl-c-abort"]
    experiment = bug.experiments[1]
    refused = Script(str(ROOT / "fixtures/warm_script.py"), (str(experiment.path), "pipe2"))
    monkeypatch.setattr(runner, "run_scripts", lambda *_: [runner.run_script(refused)])
    row = rows.today(runner, experiment, 1)
    assert "needs a pipe of packets" in row.unavailable
    assert row.complaint == ""


def test_concurrent_users_share_one_build(builds):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        (python,) = set(pool.map(environments.obtain, [TODAY] * 4))
    assert environments.describe(python, "psutil") == TODAY.label
    assert builds() == 1


def test_build_that_dies_leaves_nothing(builds, cache, monkeypatch):
    monkeypatch.setenv("FAKE_BUILDER", "dies")
    with pytest.raises(environments.UnavailableError, match="status 9"):
        environments.obtain(TODAY)
    assert not any(path.is_dir() for path in cache.iterdir())


@pytest.mark.parametrize("missing", ["complete", "env/bin/python"])
def test_unfinished_or_damaged_environment_is_built_again(builds, missing):
    folder = environments.obtain(TODAY).parents[2]
    (folder / missing).unlink()
    assert environments.obtain(TODAY).exists()
    assert builds() == 2


def test_environment_with_another_version_is_refused(builds):
    with pytest.raises(environments.UnavailableError, match=r"not Python 2\.7\.15"):
        environments.obtain(Release("2.7.15", "psutil", "5.7.0"))


def test_offline_the_other_rows_run_and_the_missing_one_says_why(cache, monkeypatch, capsys):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert main(["repro", "proc-denied", "--trials", "2"]) == 3
    out = capsys.readouterr().out
    old, today, ours = (line for line in out.splitlines() if line[2:5] in ("old", "tod", "our"))
    assert "not run: it could not be built: " in old
    assert "bug in  2 of 2; with no fault, 2 of 2 clean" in today
    assert "bug in  0 of 2" in ours
    assert "psutil.AccessDenied" in out


def test_own_python_stands_in_for_the_old_release(cache, capsys):
    assert main(["repro", "proc-denied", "--trials", "1", "--python", sys.executable]) == 0
    assert f"old    {TODAY.label}  bug in  1 of 1" in capsys.readouterr().out
    assert not cache.exists()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["entr"], "invalid choice"),
        (["--python", sys.executable], "needs a NAME"),
        (["eintr", "--python", "/no/such/python"], "can't be run"),
        (["eintr", "--python", "true"], "it is no Python"),
    ],
)
def test_bad_usage_gets_one_line(capsys, arguments, complaint):
    assert main(["repro", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert complaint in line


def test_only_the_bugs_own_signature_counts_and_only_beside_a_clean_control():
    def complaint(**fields):
        return Row("", **{"expects_bug": True, "trials": 1, **fields}).complaint

    assert complaint(hits=("it",)) == ""
    assert complaint(other_failures=("another",)) == "the bug did not show"
    assert complaint(hits=("it",), failed_controls=("it",)) == "it fails even with no fault"
    assert complaint(expects_bug=False, is_ours=True, other_failures=("x",)) == "it did not hold"
