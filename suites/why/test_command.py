import json
import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

from fixtures import hung_jobs
from fixtures.asking_why import OURS, TORCH, await_quiet, forked_job, started_job
from fixtures.checks import ROOT, fields_of, wait_until
from loaderproof.cli import main
from loaderproof.linux.procfs import ProcFS
from loaderproof.why import frames, processes

QUICK = ["--watch", "1", "--patience", "1"]


def why(capsys, *words):
    return main(["why", *map(str, words), *QUICK]), capsys.readouterr().out


def family(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def test_output_has_no_secret_and_no_control_character(tmp_path, capsys):
    with forked_job(tmp_path, "open_fifo") as pid:
        await_quiet(pid)
        (status, text), (_, raw) = why(capsys, pid), why(capsys, pid, "--json")
    assert status == 1
    assert r"shard\x1b[2J.tar" in text
    assert not re.search(f"\x1b|{hung_jobs.SECRET}", text + raw)
    found = json.loads(raw)
    worker = found["chain"][1]
    assert (found["verdict"], found["cause"], found["chain"][0]["batch"]) == ("stuck", "pipe", 3)
    assert (worker["worker"], worker["sample"]) == (1, "13")
    assert worker["target"] == str(tmp_path / hung_jobs.FIFO)
    stored = json.loads((ROOT / "fixtures/stored/why-v1.json").read_text())
    assert fields_of(stored) <= fields_of(found)


@pytest.mark.parametrize("loader", [TORCH, OURS])
def test_slow_job_is_told_where_its_time_goes(tmp_path, capsys, loader):
    with forked_job(tmp_path, "slow_samples", loader) as pid:
        status, text = why(capsys, pid)
    assert status == 0
    assert int(re.search(r"waits for data about (\d+)%", text)[1]) > 50
    assert re.search(r"% sleeping in __getitem__ \(.*hung_jobs.py:\d+\)", text), text


@pytest.mark.parametrize("loader", [TORCH, OURS])
def test_any_process_of_the_job_leads_to_it(tmp_path, loader):
    proc = ProcFS()
    with forked_job(tmp_path, "command", loader) as pid:
        wait_until(lambda: "sleep" in [process.name() for process in family(pid)])
        assert {processes.root_of(proc, proc.stat(p.pid)).pid for p in family(pid)} == {pid}


def test_jobs_are_listed(tmp_path, capsys, monkeypatch):
    with forked_job(tmp_path, "sleep", OURS) as pid:
        await_quiet(pid)
        ours = [ProcFS().stat(process.pid) for process in family(pid)]
        monkeypatch.setattr(ProcFS, "table", lambda _: ours)  # and no other test's, or the user's
        (job,) = json.loads(why(capsys, "--json")[1])["jobs"]
        assert re.search(rf"(?m)^{pid} +1 +2 ", why(capsys)[1])
    assert (job["pid"], job["trainers"], job["workers"]) == (pid, 1, 2)


@pytest.mark.usefixtures("quick_interpreters")
def test_under_torchrun_it_names_the_rank_that_the_others_wait_for(tmp_path, capsys):
    launcher = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    )
    with started_job(tmp_path, "stopped", launcher=launcher) as pid:
        wait_until(lambda: "stopped" in [process.status() for process in family(pid)])
        ranks = {child.environ()["RANK"]: child for child in psutil.Process(pid).children()}
        wait_until(lambda: "backward" in str(frames.stacks_of(ranks["0"].pid)[0].frames))
        await_quiet(pid)
        status, text = why(capsys, ranks["0"].children()[0].pid)
        # It has only looked.
        assert [process.status() for process in family(pid)].count("stopped") == 1
    assert status == 1
    assert text.startswith(f"Stuck: rank 0 waits in a collective for rank 1 (pid {ranks['1'].pid})")
    assert re.search(r"sample 13 and is stopped by a signal.*\n.*\nTry: kill -CONT \d+", text), text


def test_job_is_never_stopped_or_woken_even_if_why_is_killed(tmp_path):
    proc = ProcFS()
    with forked_job(tmp_path, "sleep", TORCH, 0) as pid:
        await_quiet(pid)
        # A stop, a signal or an attachment would each wake it.
        before = proc.field(f"{pid}/status", "voluntary_ctxt_switches")
        assert frames.stacks_of(pid)[0].frames[0].function == "sleep"
        words = [sys.executable, "-m", "loaderproof", "why", str(pid), "--watch", "600"]
        with subprocess.Popen(words, start_new_session=True) as asking:
            try:
                wait_until(
                    lambda: proc.field(f"{asking.pid}/status", "voluntary_ctxt_switches") > 50
                )
            finally:
                os.killpg(asking.pid, signal.SIGKILL)
        assert proc.stat(pid).state == "S"
        assert proc.field(f"{pid}/status", "voluntary_ctxt_switches") == before


def test_bad_input(capsys):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as cat:
        for words, message in (
            ([cat.pid], f"process {cat.pid} is not part of a running Python job"),
            ([2**22 + 1], "there is no process 4194305"),
            (["train.py"], "'train.py' is not a whole number"),
            ([cat.pid, "--watch", "nan"], "'nan' is not a number of seconds"),
        ):
            assert main(["why", *map(str, words)]) == 2
            assert message in capsys.readouterr().err
