"""What ``check`` leaves on the screen: the harm, its place, and what to do."""

import dataclasses
import shlex
import subprocess
import sys

import pytest

from fixtures import trials
from fixtures.checks import ROOT
from loaderproof import scenarios
from loaderproof.cli import main
from loaderproof.gate import baseline_file
from loaderproof.gate.settings import Settings
from loaderproof.harness.subjects import command
from loaderproof.model import events
from loaderproof.model.baseline import Entry
from loaderproof.model.history import History
from loaderproof.model.ruling import Ruling, Run
from loaderproof.model.schedule import Subject
from loaderproof.model.verdict import Finding, Outcome, Result, Trial
from loaderproof.report import brief, failure, scorecard, stacks, terminal

NAMES = [scenario.name for scenario in scenarios.select([], ["loader"])]


def ruled(result):
    return Ruling.by_requirement(result, "safety")


def test_many_failures_fit_a_screen_with_the_worst_first(capsys):
    kinds = ["leak: temp files", "leak: temp files + clean error", "hang", "wrong data: lost", ""]
    rulings = [ruled(trials.result(kinds[n % 5], name=name)) for n, name in enumerate(NAMES)]
    terminal.print_scorecard(rulings, verbose=False)
    terminal.print_failures(rulings)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 40
    titles = [line.split(" in ")[0] for line in lines if line.startswith("FAILED")]
    assert titles == [f"FAILED {n}" for n in ("wrong data: lost", "hang", "clean error", kinds[0])]
    assert "    it fails because of leak: temp files" in lines


@pytest.mark.parametrize("symptoms", ["leak: threads + clean error", "abort: KeyError", "hang"])
def test_screen_and_baseline_use_one_name(symptoms):
    result = trials.result(symptoms)
    assert set(scorecard.label(result).split(", ")) == Entry.observed(result.trials, None).symptoms
    assert any(
        result.worst.findings[0].signature.startswith(n)
        for n in scorecard.label(result).split(", ")
    )


def program_result(words, outcome, batches=None):
    subject = Subject("command", shlex.join(words))
    (scenario,) = Settings(only=("kill/worker-idle",), batches=batches).select([subject])
    return Result(subject, scenario, (trials.trial(outcome),))


def test_conclusion_says_what_hardening_fixes():
    hardened = [sys.executable, "-m", "loaderproof", "run", "--", "python", "my train.py"]
    plain = ruled(program_result(hardened[5:], "hang"))
    run = Run([plain, ruled(program_result(hardened, "")).without_a_say()], "safety", 1)
    advice = "Hardening fixes 1 of 1: start it as `loaderproof run -- python 'my train.py'`."
    assert brief.next_step(run) == advice
    run = Run([plain, ruled(program_result(hardened, "clean error")).without_a_say()], "safety", 1)
    assert brief.next_step(run) == "Hardening fixes 0 of 1."


def test_replay_line_survives_the_shell():
    words = ["python", "-c", "if 1:\n  print('a\\n')\t\x1b[2J\u202e é $(x) " + "y" * 3000]
    ruling = ruled(program_result(words, "hang", batches=7))
    line = failure.explain(ruling).rpartition("\nreplay: ")[2]
    assert line.isprintable()
    program = f"loaderproof() {{ printf '%s\\0' \"$@\"; }}; {line}"
    got = subprocess.check_output(["bash", "-c", program]).decode().split("\0")
    assert got[-7:-1] == ["--batches", "7", "--", *words]


def test_progress_line_cannot_drive_the_terminal(capsys):
    with terminal.progress(1) as advance:
        advance(program_result(["echo", "\x1b[2J\n"], ""))
    assert r"\x1b[2J\n" in capsys.readouterr().err


IDLE = """worker {0} (pid 1{0}, pt_data_worker)
Current thread 0x0{0} (most recent call first):
  File "/x/site-packages/loaderproof/harness/probe/link.py", line 9 in reach
  File "/job/data.py", line 4 in read
  File "/usr/lib/python3.11/multiprocessing/process.py", line 314 in _bootstrap
  File "/job/train.py", line 30 in <module>"""


def test_stacks_are_merged_without_the_harnesss_frames_or_the_parents():
    (merged,) = stacks.tidied([IDLE.format(0), IDLE.format(1)])
    assert [line.split()[-1] for line in merged.splitlines()] == [
        *["pt_data_worker)"] * 2,
        *("read", "_bootstrap"),
    ]
    assert stacks.users_frame(IDLE.format(0)) == "in read (/job/data.py:4)"


def test_traceback_is_shown_by_its_end():
    frames = "".join(f'  File "/job/a.py", line {n}, in f{n}\n    f()\n' for n in range(50))
    text = f"Traceback (most recent call last):\n{frames}OSError: the cause"
    (shown,) = stacks.tidied([text])
    assert shown.endswith("in f49\n    f()\nOSError: the cause")
    assert "in f0\n" not in shown
    assert stacks.users_frame(text) == "in f49 (/job/a.py:49)"


def test_error_that_is_swallowed_is_named():
    (scenario,) = scenarios.select(["resource/sample-raises"], ["loader"])
    trial = Trial(0, History((events.Fault(),)), (Finding(Outcome.HANG, "no progress"),))
    (group,) = brief.groups([ruled(Result(trials.SUBJECT, scenario, (trial,)))])
    assert "the error did not reach the trainer" in group.lines(names_subject=False)[1]
    told = dataclasses.replace(trial, history=History((events.Fault(), events.Error())))
    assert not failure.remarks(scenario, told)


@pytest.mark.usefixtures("shared_zygote")
def test_own_leak_is_named_and_torchs_is_marked_as_inherited(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wrapper.py").write_text(
        "import threading, torch\n"
        "def watch(): threading.Event().wait()\n"
        "def Loader(dataset, **options):\n"
        "    if 'persistent_workers' in options:\n"
        "        threading.Thread(target=watch, name='watcher', daemon=True).start()\n"
        "    return torch.utils.data.DataLoader(dataset, **options)\n"
    )
    only = ["--only=data/persistent-after-break", "--only=shutdown/ctrl-c-while-forking"]
    assert main(["check", "--loader=wrapper:Loader", *only, f"--out={tmp_path}"]) == 1
    out = capsys.readouterr().out
    assert "thread 'watcher'\n    your code is in watch (wrapper.py:2)" in out
    assert [line.split()[0] for line in out.splitlines() if "(inherited)" in line] == [only[1][7:]]
    assert out.endswith(f"{tmp_path}/report.html\n")


def test_command_is_run_through_a_short_epoch_and_told_of_a_long_one(runner):
    program = "import torch\nfor n in (30, 500):\n"
    program += " for _ in torch.utils.data.DataLoader(range(n), num_workers=1): pass"
    result = program_result([sys.executable, "-c", program], "")
    adapter = command.CommandAdapter(result.subject, runner.launch)
    history = adapter.run_unbroken(dataclasses.replace(result.scenario.schedule, steps=()))
    assert (len(history.of(events.Batch)), len(history.of(events.EpochEnded))) == (38, 1)
    (note,) = adapter.remarks_on([history])
    assert "after 38 batches of a 500-batch epoch" in note
    assert "--batches 508" in note


@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_update_keeps_a_baselines_line_ends(tmp_path, end):
    path = tmp_path / "baseline.toml"
    path.write_bytes((ROOT / "fixtures/stored/baseline-v2.toml").read_bytes().replace(b"\n", end))
    assert baseline_file.update(path, [trials.result("noise", name="data/views-kept")])
    assert {line[len(line.rstrip(b"\r\n")) :] for line in path.read_bytes().splitlines(True)} == {
        end
    }
