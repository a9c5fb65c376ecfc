"""What ``why`` says where it may not read memory."""

import concurrent.futures
import os
import re
import sys

import pytest

from fixtures.asking_why import OURS, TORCH, await_quiet, forked_job
from fixtures.checks import run_python
from loaderproof.linux import privileges
from loaderproof.linux.procfs import ProcFS
from loaderproof.why import diagnosing, frames, telling


class UnderYama(ProcFS):
    """Refuses the files for which the kernel asks leave to attach. That is all that Yama checks."""

    def read(self, path, size=-1):
        if path.endswith("ptrace_scope"):
            return b"1\n"
        if path == "self/status":
            return b"CapEff:\t0\n"
        return None if path.endswith(("/mem", "/syscall")) else super().read(path, size)


def ask(pid, proc=None):
    proc = proc or ProcFS()
    return telling.tell(diagnosing.diagnose(proc, proc.stat(pid), seconds=0.5, patience=0.2))


@pytest.mark.parametrize(
    ("mode", "loader", "words"),
    [
        ("read_fifo", OURS, r"is blocked reading a pipe.*\n  It has open: {folder}/shard"),
        ("file_lock", TORCH, r"waits for the lock on {folder}/lock.*\n'sleep' .* holds it"),
    ],
)
def test_under_yama_it_gives_what_proc_shows(tmp_path, monkeypatch, mode, loader, words):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(
        UnderYama,
        "field",
        lambda self, path, name, base=10: (
            1000 if name == "Uid" else ProcFS.field(self, path, name, base)
        ),
    )
    with forked_job(tmp_path, mode, loader) as pid:
        await_quiet(pid)
        text = ask(pid, UnderYama())
    opening = rf"the trainer \(pid {pid}\) seems to wait for a worker\.\nA worker \(pid \d+\) "
    assert re.search(opening + words.format(folder=tmp_path), text), text
    assert re.search(rf"ptrace_scope is 1\..* Run: sudo /\S+ -m loaderproof why {pid}$", text)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give up its rights")
@pytest.mark.parametrize(
    ("demote", "step"),
    [
        (privileges.become_nobody, "it belongs to user 0. Run: sudo "),
        (privileges.drop_capabilities, "--cap-add SYS_PTRACE"),
    ],
    ids=["another user", "a container's root"],
)
def test_without_the_right_it_still_sees_a_stopped_worker(tmp_path, demote, step):
    with (
        forked_job(tmp_path, "stopped") as pid,
        concurrent.futures.ProcessPoolExecutor(1, initializer=demote) as demoted,
    ):
        await_quiet(pid)
        text = demoted.submit(ask, pid).result()
    assert re.match(
        r"Stuck: .*\nA worker \(pid (\d+)\) is stopped.*\nTry: kill -CONT \1\n", text
    ), text
    assert step in text


def test_py_spy_that_hangs_is_given_up(tmp_path, monkeypatch):
    (tmp_path / "py-spy").write_text("#!/bin/sh\nexec sleep 600\n")
    (tmp_path / "py-spy").chmod(0o700)
    monkeypatch.setattr(frames, "_program", lambda: str(tmp_path / "py-spy"))
    monkeypatch.setattr(frames, "_ANSWER_SECONDS", 0.1)
    with forked_job(tmp_path, "read_fifo") as pid:
        await_quiet(pid)
        text = ask(pid)
    assert f"is blocked reading the named pipe {tmp_path}/shard" in text
    assert text.endswith("can't be read (py-spy did not answer).")


# This stands in for a kernel with Yama, which would answer 0.
RECORD_PRCTL = """
import os, loaderproof.linux.privileges as privileges
class Recorder:
    def prctl(self, option, tracer, *_):
        os.write(1, f"{os.getpid() == trainer} {option:x} {tracer.value:x}\\n".encode())
        return 0
privileges.libc, trainer = Recorder(), os.getpid()
import torch
list(torch.utils.data.DataLoader([0], num_workers=1, multiprocessing_context="fork"))
"""


@pytest.mark.usefixtures("quick_interpreters")
@pytest.mark.parametrize(("flags", "callers"), [([], [True, False, False]), (["--private"], [])])
def test_run_opens_the_trainer_its_template_and_its_worker_to_their_owner(flags, callers):
    done = run_python("-m", "loaderproof", "run", *flags, "--", sys.executable, "-c", RECORD_PRCTL)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == [f"{each} 59616d61 ffffffffffffffff" for each in callers]
