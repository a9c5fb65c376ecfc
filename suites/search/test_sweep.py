"""``loaderproof sweep``: each kind finds its own sort of defect, and names the line."""

import collections
import dataclasses
import json
import os
import re
import types
from pathlib import Path

import pytest

from fixtures.checks import ROOT, run_python
from loaderproof import standalone
from loaderproof.cli import main
from loaderproof.harness.observe.tree import Tree
from loaderproof.harness.spec import Script
from loaderproof.linux import ptrace
from loaderproof.linux.procfs import ProcFS
from loaderproof.model.history import History
from loaderproof.model.schedule import Subject
from loaderproof.model.verdict import Finding, Outcome, Trial
from loaderproof.report import files
from loaderproof.search import sweeping

pytestmark = pytest.mark.usefixtures("shared_zygote")

SUBTLE = "fixtures.subtle_loaders:"


@pytest.fixture
def sweep(monkeypatch, capsys):
    """Runs the command on the runs that a test needs, since each costs a survey."""

    def run(runs, *arguments):
        monkeypatch.setattr(sweeping, "_RUNS", {name: sweeping._RUNS[name] for name in runs})
        status, out = main(["sweep", *arguments]), capsys.readouterr().out
        if out.startswith("unknown: it needs ptrace"):
            pytest.skip(out)
        return status, out

    return run


@pytest.mark.parametrize(
    ("kind", "loader", "run", "symptom", "source"),
    [
        ("interrupt", "LeaksIfInterrupted", "epoch", "leak: temp files", "os.stat(scratch)"),
        ("errno", "LeaksIfRefused", "epoch", "leak: descriptors", "spare = os.dup(ends[0])"),
        ("eintr", "DrainsWithoutRetry", "persistent", "clean error: InterruptedError", "libc.poll"),
        ("kill", "shares_a_lock", "epoch", "clean error: RuntimeError", "os.getppid()"),
    ],
)
def test_defect_is_found_at_its_line(sweep, runner, tmp_path, kind, loader, run, symptom, source):
    options = ["--only", "*subtle_loaders*", "--visits", "1", "--require", "recovery"]
    status, out = sweep([run], kind, "--loader", SUBTLE + loader, *options, "--out", str(tmp_path))
    assert status == 1
    assert source in out.partition(f"\n{symptom}")[2]
    rows = json.loads((tmp_path / "results.json").read_text())["results"]
    saved = [str(tmp_path / row["failure"]) for row in rows if row["failure"]]
    if kind != "kill":  # which would wait for the lock again
        assert main(["replay", saved[0]]) == 1
    failure = files.read_failure(Path(saved[0]))
    (script := tmp_path / "repro.py").write_text(standalone.write(failure))
    shown = runner.run_script(Script(str(ROOT / "fixtures/warm_script.py"), (str(script),)))
    assert (shown.status, standalone.MARKER in shown.stderr) == (1, True), shown.stderr
    assert failure.scenario.schedule.pinpoint.site in shown.stderr


def test_each_read_is_failed_in_turn_and_a_failure_has_a_script(sweep, tmp_path, no_collect_env):
    loader = "fixtures.broken_loaders:ends_epoch_on_a_read_error"
    status, out = sweep(["epoch"], "read", "--list")
    if out.startswith("unknown: it needs seccomp"):
        pytest.skip(out)
    assert len(out.splitlines()) == 2 * 24  # once and for good, for each sample
    only = ["--only", "*visit 24", "--only", "*visit 9, lasting"]
    status, out = sweep(["epoch"], "read", "--loader", loader, *only, f"--out={tmp_path}")
    assert (status, "2 points tried, 2 landed, 2 failed" in out) == (1, True)
    saved = min((tmp_path / "failures").iterdir())
    assert main(["report", str(saved), "--trials=1", f"--out={tmp_path}/report"]) == 0


def test_torch_swallows_ctrl_c_in_its_finaliser(sweep):
    only = ["--only", "*/teardown: torch/utils/data/dataloader.py:16[12]?"]
    status, out = sweep(["break"], "interrupt", "--loader", "torch.utils.data:DataLoader", *only)
    assert status == 1
    assert re.search(r"lost interrupt.* of the points:\n.*dataloader.py:\d+ +\w", out)


@pytest.mark.parametrize(
    ("kind", "only", "least"),
    [
        ("interrupt", "*/teardown: loaderproof/loader/trainer/iterator.py*", 3),
        ("eintr", "*", 1),  # which calls block depends on timing
        ("kill", "*/loader/transport/[cp]*.py*", 3),
        ("errno", "*/trainer *memfd.py*", 3),
        ("errno", "*/child *sockets.py*", 2),
    ],
)
def test_ours_survives_a_slice(sweep, kind, only, least):
    status, out = sweep(["break"], kind, "--only", only, "--visits", "1", "--require", "recovery")
    assert status == 0, out
    assert int(re.search(r"(\d+) landed, 0 failed", out)[1]) >= least


@pytest.mark.costly
def test_served_worker_that_is_refused_memory_is_replaced_quietly(sweep):
    """Once before it has its dataset, and once at a line that it shows though it is no fork."""
    only = ["--only", "*/child mmap: no Python line", "--only", "*/child memfd_create: *[0-9]"]
    options = ["--start-method", "forkserver", "--visits", "1", "--require", "recovery"]
    status, out = sweep(["break"], "errno", *only, *options)
    assert status == 0, out
    assert "2 landed, 0 failed, 0 ended in a clean error" in out


def test_start_method_that_the_loader_does_not_take_is_named(monkeypatch, capsys):
    monkeypatch.setattr(sweeping, "_RUNS", {"epoch": sweeping._RUNS["epoch"]})
    loader = ["--loader", "fixtures.modes:only_forking"]
    assert main(["sweep", "interrupt", *loader, "--start-method", "spawn"]) == 3
    assert "Not swept: interrupt/spawn-epoch, since it does not take" in capsys.readouterr().err


def test_time_spent_waiting_for_our_tracer_is_no_sign_of_a_hang():
    tree = Tree(ProcFS())
    traced = dataclasses.replace(tree.proc.stat(os.getpid()), state="t", threads=1)
    assert not tree.is_busy([traced])
    tree.leave_waiting_to(os.getpid())
    assert tree.is_busy([traced])


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ([Outcome.UNKNOWN, Outcome.UNKNOWN, None], Outcome.RECOVERED),
        ([Outcome.UNKNOWN, Outcome.HANG], Outcome.HANG),
        ([Outcome.UNKNOWN] * 5, Outcome.UNKNOWN),
    ],
)
def test_point_that_was_missed_is_tried_again_and_a_failure_is_not(outcomes, expected):
    trials = [Trial(0, History(()), (Finding(o, ""),) if o else ()) for o in outcomes]
    runner = types.SimpleNamespace(run_trial=lambda *_: trials.pop(0))
    sweep = sweeping.Sweep(runner, Subject("loader", "a:b"), "kill", 1)
    sweep._known = collections.defaultdict(set)
    assert sweep._land(sweeping.plainest_survey("kill")).outcome is expected
    assert trials == []


def test_glob_that_matches_no_point_is_an_error(sweep):
    assert sweep(["break"], "interrupt", "--only", "nothing") == (2, "")


@pytest.mark.skipif(not ptrace.IS_SUPPORTED, reason="the filter is for x86-64")
@pytest.mark.costly
def test_without_ptrace_the_result_is_unknown_with_the_reason():
    done = run_python("-m", "fixtures.container", "sweep", "kill")
    assert done.returncode == 3
    assert done.stdout == "unknown: it needs ptrace (ptrace: Operation not permitted)\n"


def test_habit_adds_the_loaders_calls_as_points_and_not_its_own(sweep):
    status, out = sweep(["epoch"], "kill", "--list", "--habit", "shared-batch")
    assert status == 0
    assert "loaderproof/loader/" in out
    assert "torch/storage.py" not in out  # where share_memory_() makes its file
