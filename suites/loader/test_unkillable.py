"""A worker that a kill does not end is left behind, and nothing waits for it."""

import multiprocessing
import os
import re
import signal
import sys

import psutil
import pytest

from fixtures import dead_mount
from fixtures.checks import PATIENCE, run_python, watching
from fixtures.datasets import Made, large
from loaderproof import DataLoader
from loaderproof.linux import lifeline
from loaderproof.loader.launch import killing

JOB = """
import os, signal, sys, multiprocessing, loaderproof
from fixtures.checks import wait_until
from fixtures.datasets import Made
from loaderproof.loader.launch import killing
signal.alarm({patience})
killing.EXIT_SECONDS = 10 * {patience}  # so that any wait for such a worker is a hang
hangs = multiprocessing.Semaphore(1)

def read(index):
    if index == 2 and hangs.acquire(False):
        print(os.getpid(), flush=True)
        open(sys.argv[1] + "/file", "rb").read(1)
    return index

loader = loaderproof.DataLoader(Made(4, read), None, num_workers=1, stall_timeout=0.5,
                                shutdown_timeout=0, multiprocessing_context="fork")
print(*loader, flush=True)
hangs.release()
loader.stall_timeout = None
next(batches := iter(loader))
calls = [f"/proc/{{pid}}/syscall" for pid in ("self", batches._workers[0].pid)]
wait_until(lambda: not hangs.get_value() and len({{open(c).read().split()[0] for c in calls}}) == 1)
"""


def survivors_in(text):
    return re.findall(r"worker 0 \(pid (\d+)\) can't be killed.* left behind", text)


def test_job_goes_on_and_exits_though_its_workers_hang_on_a_dead_mount(
    tmp_path, visible_system_calls
):
    job = (sys.executable, "-c", JOB.format(patience=PATIENCE), tmp_path)
    done = run_python("-m", dead_mount.__name__, tmp_path, *job)
    if done.returncode == dead_mount.REFUSED:
        pytest.skip(f"needs a FUSE mount in private namespaces ({done.stderr.strip()})")
    assert done.returncode == 0, done.stderr
    stalled, batches, hung_at_exit = done.stdout.splitlines()
    assert batches == "0 1 2 3"
    assert survivors_in(done.stderr) == [stalled, hung_at_exit]


def test_survivor_is_named_once_and_changes_no_batch_when_it_wakes(monkeypatch, caplog):
    trainer, arm = os.getpid(), lifeline.arm
    pid = multiprocessing.RawValue("i", 0)

    def arm_only_the_template(line, target):
        return arm(line, target) if psutil.Process(target).ppid() == trainer else True

    def read(index):
        if index == 3 and not pid.value:
            pid.value = os.getpid()
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            signal.sigtimedwait({signal.SIGUSR1}, 2 * PATIENCE)
        return large(index)

    monkeypatch.setattr(lifeline, "arm", arm_only_the_template)
    monkeypatch.setattr(multiprocessing.process.BaseProcess, "kill", lambda _: None)
    monkeypatch.setattr(killing, "EXIT_SECONDS", 10 * PATIENCE)
    options = {"num_workers": 1, "stall_timeout": 0.5, "shutdown_timeout": 0}
    batches = list(DataLoader(Made(6, read), **options))
    with watching([survivor := psutil.Process(pid.value)]) as has_ended:
        assert survivors_in(caplog.text) == [str(survivor.pid)]
        assert survivor.status() == psutil.STATUS_SLEEPING
        survivor.send_signal(signal.SIGUSR1)
        assert has_ended()
    assert [batch.unique().tolist() for batch in batches] == [[index] for index in range(6)]
