"""``loaderproof check -- COMMAND``."""

import io
import json
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path

import pytest

from fixtures.checks import ROOT, run_python
from loaderproof import checkers
from loaderproof.checkers.case import Case
from loaderproof.cli import main
from loaderproof.harness.limits import Limits
from loaderproof.harness.runner import Runner
from loaderproof.harness.spec import TrialSpec
from loaderproof.harness.subjects.command import CommandAdapter
from loaderproof.model import events
from loaderproof.model.history import History
from loaderproof.model.schedule import Schedule
from loaderproof.model.verdict import Outcome
from loaderproof.model.workload import Workload
from loaderproof.scenarios import commands

pytestmark = pytest.mark.usefixtures("shared_zygote")

SCRIPT = str(ROOT / "fixtures/scripts/plain_training.py")
TRAIN = [sys.executable, SCRIPT]
BASELINE = (
    'format = "loaderproof-baseline"\nversion = 2\n[scenarios]\n"kill/worker-in-batch" = "{}"'
)


def row(out, name):
    (line,) = (line for line in out.splitlines() if line.startswith(name))
    return line.removeprefix(name).split()


def test_script_that_hides_a_death_is_caught_and_hardening_helps(
    capsys, tmp_path, monkeypatch, no_collect_env
):
    wrapped = ["sh", "-c", shlex.join([*TRAIN, "quits-quietly", "untidy"]) + "; exit $?"]
    options = ["--yes", "--harden", "--only", "kill/worker-in-batch", "--out", str(tmp_path)]
    (tmp_path / "sound.toml").write_text(BASELINE.format("recovered"))
    assert main(["check", *options, f"--baseline={tmp_path}/sound.toml", "--", *wrapped]) == 1
    out, err = capsys.readouterr()
    assert "6 times" in err
    assert "not compared" not in out
    assert "before its work was done" in out
    assert row(out, "kill/worker-in-batch") == ["abort:", "exit", "recovered"]
    assert "abort: exit in 1 of 1 trials; the baseline has recovered" in out

    saved = json.loads((tmp_path / "results.json").read_text())["results"][0]["failure"]
    assert main(["replay", str(tmp_path / saved)]) == 2
    assert "pass --yes" in capsys.readouterr().err
    report = ["report", str(tmp_path / saved), "--trials=1", f"--out={tmp_path}/report"]
    assert main(report) == 2
    monkeypatch.setenv("OWN_SETTING", "of no concern to a maintainer")
    assert main([*report, "--yes"]) == 0
    for path in (tmp_path / "report").iterdir():
        assert "quits-quietly" in path.read_text()
        assert "no concern" not in path.read_text()
    assert not re.search(
        "(?m)^(from|import) loaderproof", (tmp_path / "report/repro.py").read_text()
    )


def test_program_is_gated_under_pytest_which_is_what_shards(pytester):
    Path("known.toml").write_text(BASELINE.format("abort: exit"))
    options = {"command": [*TRAIN, "one-epoch", "quits-quietly"], "only": "kill/worker-in-batch"}
    pytester.makepyfile(f"""
        import pytest

        @pytest.mark.loaderproof(**{options!r}, baseline="known.toml")
        def test_it(fault_trial):
            fault_trial.check()
        """)
    pytester.runpytest_inprocess("-p", "no:xdist").assert_outcomes(xfailed=1)


def test_loader_that_never_calls_torchs_constructor_is_found(runner):
    pytest.importorskip("torchdata")
    program = "import torchdata.stateful_dataloader as s\n"
    program += "list(s.StatefulDataLoader(range(3), num_workers=1))"
    spec = TrialSpec(
        Schedule(Workload()),
        0,
        CommandAdapter.driver,
        command=(sys.executable, "-c", program),
        floor=30,
    )
    assert len(runner.launch(spec).of(events.Batch)) == 3


@pytest.mark.costly
def test_torchrun_with_two_ranks_that_are_not_seeded(capsys):
    hardened = [sys.executable, "-m", "loaderproof", "run", "--"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    options = ["--yes", "--only", "kill/all-workers", "--require", "recovery"]
    assert main(["check", *options, "--", *hardened, *torchrun, SCRIPT, "unseeded"]) == 0
    out = capsys.readouterr().out
    assert "gave different batches, so its data is not compared" in out
    assert row(out, "kill/all-workers") == ["recovered"]


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ([*TRAIN, "one-epoch", "fails"], "ValueError: its own bug\n.*fails by itself"),
        ([*TRAIN, "one-epoch", "no-workers"], "uses no DataLoader with num_workers"),
        (["true"], "no Python that imports torch"),
        (["no-such-program"], "can't run 'no-such-program'"),
    ],
    ids=["fails", "no workers", "no torch", "missing"],
)
def test_program_that_cannot_be_judged_gets_a_message_and_no_pass(capsys, command, complaint):
    assert main(["check", "--yes", "--", *command]) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert re.search(complaint, err)


def run_shell(runner, line):
    """A program that needs no torch, and so is quick."""
    return runner.launch(TrialSpec(Schedule(Workload()), command=("sh", "-ec", line), floor=1))


def test_program_sees_what_is_staged_in_dev_shm_and_cannot_harm_it(runner, namespaces):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        for name in ("data", "changed", "removed"):
            Path(folder, name).write_text(name)
        line = f"cd {folder}; cat data >&2; echo more >>changed; rm removed; touch ../new-$$"
        history = run_shell(runner, line)
        files = {path.name: path.read_text() for path in Path(folder).iterdir()}
    assert (history.status, history.stderr) == (0, "data")
    assert files == {name: name for name in ("data", "changed", "removed")}
    assert [leak.items for leak in history.of(events.Leak)] == [("/dev/shm/new-2",)]


def test_program_sees_what_is_staged_in_its_tmpdir(tmp_path):
    (tmp_path / "data").write_text("staged")
    line = 'cat "$TMPDIR/data" >&2; exit 7'
    arguments = ["-m", "loaderproof", "check", "--yes", "--", "sh", "-c", line]
    done = run_python(*arguments, env={**os.environ, "TMPDIR": str(tmp_path)})
    assert "| staged" in done.stderr
    assert (tmp_path / "data").read_text() == "staged"


def test_program_may_have_hundreds_of_processes(runner):
    line = 'for n in $(seq 300); do sleep 600 & all="$all $!"; done; sleep 1; kill $all; wait'
    history = run_shell(runner, line)
    assert (history.status, history.of(events.Limit, events.Leak)) == (0, [])


def test_program_that_meets_a_limit_is_unknown_and_is_told_which(monkeypatch, capsys):
    monkeypatch.setattr(Runner, "limits", Limits(seconds=0.5))
    assert main(["check", "--yes", "--only", "kill/worker-idle", "--", "sleep", "600"]) == 3
    out = capsys.readouterr().out
    assert row(out, "kill/worker-idle") == ["unknown"]
    assert "with no fault, the harness ended the trial at its limit of 0.5 s" in out


def outcomes(history, control):
    case = Case(commands.SCENARIOS[0], history, [control, control], CommandAdapter.terms)
    return [finding.outcome for finding in checkers.judge(case)]


def test_delay_that_a_program_always_has_is_not_slow():
    usual = History((events.Late(idle=4),))
    assert outcomes(History((events.Fault(), events.Late(idle=4.3))), usual) == []
    assert outcomes(History((events.Fault(), events.Late(idle=9))), usual) == [Outcome.SLOW]


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stdin", [io.StringIO("y\n"), Terminal("\n"), Terminal("")])
def test_nothing_runs_without_consent(monkeypatch, capsys, tmp_path, stdin):
    monkeypatch.setattr(sys, "stdin", stdin)
    assert main(["check", "--", "touch", str(tmp_path / "ran")]) == 2
    assert "may overwrite its own checkpoints" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


def test_consent_runs_it_in_the_working_folder_and_leaves_its_files(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stdin", Terminal("y\n"))
    monkeypatch.chdir(tmp_path)
    assert main(["check", "--", "touch", "ran"]) == 2
    assert (tmp_path / "ran").exists()


def batches(*checksums):
    return [events.Batch(digest=c) if c else events.EpochEnded() for c in checksums]


def ending(status):
    return events.Exit(status)


KILL = events.Fault(signal="SIGKILL", target="worker")
CTRL_C = events.Fault(signal="SIGINT", target="group")
USUAL_LEAK = events.Leak("temp files", 1, ("$TMPDIR/run_ab_1cdef/0",))
OTHER_NAMES = events.Leak("temp files", 2, ("$TMPDIR/run_zz9yyxxw/a", "$TMPDIR/run_zz9yyxxw"))
CONTROL = History((*batches("a", "b", ""), ending(0), USUAL_LEAK), "Exception ignored in: <x 0x1f>")


@pytest.mark.parametrize(
    ("happened", "stderr", "outcome"),
    [
        ([KILL, *CONTROL.events], "Exception ignored in: <x 0x2e>", None),
        ([KILL, *CONTROL.events], "Exception in thread T:", Outcome.NOISE),
        ([KILL, *batches("a", "c", ""), ending(0)], "", Outcome.WRONG_DATA),
        ([KILL, *batches("a", ""), ending(0)], "", Outcome.WRONG_DATA),
        ([KILL, *batches("a"), ending(0)], "", Outcome.ABORT),
        ([KILL, *batches("a"), events.Error(), ending(1)], "RuntimeError: x", Outcome.CLEAN_ERROR),
        ([KILL, *batches("a"), events.Error(), ending(0)], "", Outcome.ABORT),
        ([KILL, events.Error(), *batches("c", "d"), ending(0)], "", Outcome.CLEAN_ERROR),
        ([KILL, *batches("a", "b", ""), ending(0), OTHER_NAMES], "", None),
        ([KILL, *batches("a"), ending(134)], "", Outcome.ABORT),
        ([CTRL_C, *batches("a"), ending(130)], "", None),
        ([CTRL_C, *CONTROL.events], "", Outcome.LOST_INTERRUPT),
        ([events.EpochBegan(handles_interrupt=True), CTRL_C, *CONTROL.events], "", None),
        ([CTRL_C, ending(1), events.Leak("processes", 1, ("worker 7",))], "", Outcome.LEAK),
        ([events.Missed(), *CONTROL.events], "", Outcome.UNKNOWN),
    ],
)
def test_program_is_judged_against_its_own_runs(happened, stderr, outcome):
    assert outcomes(History(tuple(happened), stderr), CONTROL) == ([outcome] if outcome else [])
