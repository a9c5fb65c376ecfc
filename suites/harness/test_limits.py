"""A trial's limits and a machine's lacks are reported as what they are, and blame nobody."""

import ctypes
import os
import platform
import threading
import types

import pytest

from fixtures.checks import PATIENCE, run_python
from fixtures.demanding_loaders import MIB
from loaderproof.faults.steps import after_batch, in_sample, scenario
from loaderproof.faults.waits import pause
from loaderproof.harness import slots
from loaderproof.harness.limits import GIB, Limits
from loaderproof.harness.runner import Runner
from loaderproof.harness.spec import Script
from loaderproof.linux import memory, openmp
from loaderproof.linux.procfs import ProcFS
from loaderproof.model import events
from loaderproof.model.schedule import Subject
from loaderproof.model.verdict import Outcome

PLAIN = scenario("test/plain", "", batches=2)


@pytest.mark.parametrize(
    ("name", "limits", "words"),
    [
        ("takes_memory", Limits(memory_bytes=384 * MIB), "384 MiB of memory"),
        ("takes_shm", Limits(memory_bytes=384 * MIB), "384 MiB of memory"),
        ("takes_disk", Limits(disk_bytes=2 * MIB), "2 MiB of temporary files"),
        ("takes_nameless_disk", Limits(disk_bytes=2 * MIB), "2 MiB of temporary files"),
        ("takes_processes", Limits(processes=8), "8 processes"),
        ("takes_time", Limits(seconds=1), "1 s"),
    ],
)
def test_trial_at_a_limit_is_unknown_and_names_it(shared_zygote, namespaces, name, limits, words):
    runner, subject = Runner(), Subject("loader", f"fixtures.demanding_loaders:{name}")
    runner.admit(subject)
    runner.limits = limits
    (finding,) = runner.run_trial(subject, PLAIN, 0).findings
    assert finding.outcome is Outcome.UNKNOWN
    assert finding.summary == f"the harness ended the trial at its limit of {words}"


def test_pages_that_forks_share_count_once(shared_zygote):
    """Twelve workers have 2 GiB resident between them, and nearly all of it is the trainer's."""
    runner = Runner()
    runner.limits = Limits(memory_bytes=GIB)
    crowd = scenario("test/crowd", "", after_batch(12, pause(1)), workers=12)
    history = runner.observe(Subject("loader", "loaderproof:DataLoader"), crowd.schedule)
    assert history.of(events.Done)
    assert not history.of(events.Limit)


def test_fault_in_every_epoch_is_no_endless_retry(runner):
    step = in_sample(0, pause(0), always=True)
    often = scenario("test/often", "", step, epochs=110, batches=1, workers=1, persistent=True)
    history = runner.observe(Subject("loader", "loaderproof:DataLoader"), often.schedule)
    assert len(history.of(events.Batch)) == 110


@pytest.mark.parametrize(
    ("membership", "filesystem", "files", "free"),
    [
        ("0::/job", "cgroup2 x rw", {"job/memory.max": "max", "job/memory.current": 1}, 8 * GIB),
        (
            "0::/job/step",
            "cgroup2 x rw",
            {
                "job/memory.max": 4 * GIB,
                "job/memory.current": 3 * GIB,
                "job/memory.stat": f"inactive_file {GIB // 2}\nactive_file {GIB // 2}",
            },
            2 * GIB,
        ),
        (
            "4:memory:/job",
            "cgroup x rw,memory",
            {"job/memory.limit_in_bytes": 4 * GIB, "job/memory.usage_in_bytes": GIB},
            3 * GIB,
        ),
    ],
    ids=["no limit", "v2, a parent's", "v1"],
)
def test_jobs_fit_into_free_memory(monkeypatch, tmp_path, membership, filesystem, files, free):
    texts = {f"groups/{name}": text for name, text in files.items()} | {
        "proc/meminfo": f"MemAvailable: {8 * GIB // 1024} kB",
        "proc/self/cgroup": membership,
        "proc/self/mountinfo": f"1 1 0:1 / {tmp_path}/groups rw - {filesystem}",
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    proc = ProcFS(str(tmp_path / "proc"))
    assert memory.free_bytes(proc) == free
    monkeypatch.setattr(slots, "ProcFS", lambda: proc)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert slots.default_jobs() == slots.Slots(jobs=64).threads == free // GIB


def test_trial_that_only_waits_makes_room_for_the_next(monkeypatch):
    """Three can meet only if the first two have given their slots up."""
    meeting = threading.Barrier(3, timeout=PATIENCE)

    def run(spec, on_waiting):
        on_waiting()
        return meeting.wait()

    launcher = types.SimpleNamespace(run=run, close=int)
    monkeypatch.setattr("loaderproof.harness.runner.Launcher", lambda namespaces: launcher)
    monkeypatch.setattr(memory, "free_bytes", lambda _: 8 * GIB)
    runner = Runner()
    assert sorted(runner.run_scripts([Script("any.py", (), ())] * 3, jobs=2)) == [0, 1, 2]
    assert slots.Slots(jobs=1).threads == 1


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the filter is for x86-64")
def test_on_an_old_kernel_what_it_lacks_is_unknown_and_the_rest_runs():
    only = ["--only", "shutdown/ctrl-c-prefetch-thread", "--only", "kill/worker-idle"]
    done = run_python("-m", "fixtures.container", "--old-kernel", "check", *only)
    assert done.returncode == 3, done.stderr
    assert "1 held, 0 failed, 1 unknown" in done.stdout
    assert "needs a pipe of packets" in done.stdout


@pytest.mark.parametrize("whose", ["ours", "another value", "unmapped", "empty"])
def test_file_of_openmp_is_removed_only_if_it_describes_our_memory(monkeypatch, tmp_path, whose):
    flag = ctypes.c_long(0xCAFE1234)
    text = {
        "ours": f"{ctypes.addressof(flag):#x}-cafe1234-libomp.so",
        "another value": f"{ctypes.addressof(flag):#x}-cafe9999-libomp.so",
        "unmapped": "0x10-cafe1234-libomp.so",
        "empty": "",
    }[whose]
    monkeypatch.setattr(openmp, "_FOLDER", str(tmp_path))
    path = tmp_path / f"{openmp.FILE_PREFIX}{os.getpid()}_{os.getuid()}"
    path.write_bytes(text.encode().ljust(1024, b"\0"))
    openmp.remove_own_file()
    assert path.exists() == (whose != "ours")
