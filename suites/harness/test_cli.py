import json
import re
import shlex

import pytest

from fixtures.checks import run_python
from loaderproof import scenarios
from loaderproof.cli import gating, main
from loaderproof.harness.runner import Runner
from loaderproof.model import plain
from loaderproof.model.schedule import Scenario
from loaderproof.model.verdict import Outcome, Trial

pytestmark = pytest.mark.usefixtures("shared_zygote")

BROKEN = "fixtures.broken_loaders:"


def test_list_shows_every_scenario_once(capsys):
    assert main(["list"]) == 0
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert names == [scenario.name for scenario in scenarios.CATALOGUE]
    assert len(set(names)) == len({scenario.schedule for scenario in scenarios.CATALOGUE}) >= 45


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "required"),
        (["check", "--loader", "no_colon"], "not MODULE:ATTR"),
        (["check", "--trials", "0"], "--trials"),
        (["check", "--jobs", "many"], "--jobs"),
        (["check", "--seed", "-1"], "--seed"),
        (["check", "--require", "luck"], "--require"),
        (["check", "--only", "kil/*"], "did you mean 'kill/*'"),
        (["check", "--only", "data/*", "--only", "zzz"], "no scenario matches 'zzz'"),
        (["check", "--loader", "a:b", "--only", "monitor/*"], "no monitor is named"),
        (["check", "python", "train.py"], "a command goes after '--'"),
        (["check", "--"], "a command goes after '--'"),
        (["check", "--harden"], "--harden needs a command"),
        (["check", "--loader", "a:b", "--", "true"], "loader can't be used with a command"),
        (["check", "--only", "data/*", "--", "true"], "no scenario matches"),
        (["fuzz", "--seconds", "0"], "--seconds"),
        (["fuzz", "--out", "/dev/null/out"], "can't write to --out"),
        (["sweep", "everything"], "invalid choice"),
        (["check", "--out", "/dev/null/out"], "can't write to --out"),
        (["check", "--loader", "no_such_module:Loader"], "No module named 'no_such_module'"),
        (["check", "--loader", "os:sep"], "can't be called"),
        (["check", "--monitor", "pathlib:Path"], "without a sample() method"),
    ],
)
def test_bad_usage_gets_one_line(capsys, arguments, complaint):
    assert main(arguments) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert err.count("\n") == 1
    assert complaint in err


def test_module_in_the_working_folder_is_found_and_shadows_nothing(tmp_path):
    (tmp_path / "mine.py").write_text("from loaderproof import DataLoader as Loader\n")
    (tmp_path / "secrets.py").write_text("raise SystemExit('the harness imported this')\n")
    program = "import sys; sys.path.remove(''); from loaderproof.cli import main; sys.exit(main())"
    arguments = ["check", "--loader", "mine:Loader", "--only", "data/two-epochs"]
    done = run_python("-c", program, *arguments, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "mine:Loader: 1 held" in done.stdout
    assert "Monitor" not in done.stdout
    assert "[1/1]" in done.stderr


def test_hang_shows_timeline_stacks_and_a_replay_that_works(capsys, tmp_path):
    arguments = ["--loader", BROKEN + "waits_for_busy_workers", "--only", "*/break-on-*"]
    assert main(["check", *arguments, "--seed", "7", "--verbose", "--out", str(tmp_path)]) == 1
    out = capsys.readouterr().out
    for expected in ("FAULT: a sample blocks", "/loaderproof/loader/", "in __getitem__"):
        assert expected in out
    # A worker's events may fall between the batches.
    assert sum(map(int, re.findall(r"(\d+) . batch", out))) == 3

    (row,) = json.loads((tmp_path / "results.json").read_text())["results"]
    saved = json.loads((tmp_path / row["failure"]).read_text())
    assert (saved["format"], saved["version"]) == ("loaderproof-failure", 4)
    assert plain.from_plain(Scenario, saved["scenario"]) in scenarios.CATALOGUE
    assert plain.from_plain(Trial, saved["trial"]).outcome is Outcome.HANG

    replay = shlex.split(out.split("replay: ")[1].splitlines()[0])
    assert replay[-2:] == ["--seed", "7"]
    assert main(replay[1:]) == 1


def test_compared_subject_is_shown_but_does_not_decide(capsys):
    only = ["--only", "data/two-epochs", "--trials", "2"]
    assert main(["check", "--compare-loader", BROKEN + "leaks_thread", *only]) == 0
    out = capsys.readouterr().out
    assert out.splitlines()[1].split() == ["data/two-epochs", "leak:", "threads", "recovered"]


def test_not_applicable_is_no_pass_and_leaves_the_status_alone(capsys):
    assert main(["check", "--only", "*shm-manager*"]) == 0
    assert "0 held, 0 failed, 0 unknown, 1 not applicable" in capsys.readouterr().out


@pytest.mark.costly
def test_unknown_exits_3_unless_something_failed(monkeypatch):
    monkeypatch.setattr(gating, "Runner", lambda: Runner(namespaces=False))
    assert main(["check", "--only", "proc/gone"]) == 3
    failing = ["--loader", BROKEN + "flips_one_bit", "--only", "data/two-epochs"]
    assert main(["check", "--only", "proc/gone", *failing]) == 1


def test_supervisor_imports_no_torch_and_trainer_no_pytest():
    program = """
import sys, loaderproof.cli
loaderproof.Monitor
assert "torch" not in sys.modules
loaderproof.DataLoader
assert "pytest" not in sys.modules
"""
    done = run_python("-c", program)
    assert done.returncode == 0, done.stderr
