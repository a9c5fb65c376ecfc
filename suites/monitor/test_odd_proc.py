"""Whatever /proc serves, the monitor goes on, and recovers when it can."""

import errno
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fixtures.proctrees import ROOT_PID, add_process
from loaderproof import Monitor
from loaderproof.linux.procfs import ProcFS
from loaderproof.monitor import tables

FIGURES = ("processes", "cpu_percent", "rss_bytes", "pss_bytes", "open_fds", "threads")
SMAPS = """00400000-00401000 r-xp 00000000 00:00 0    /a) b
Pss: 3 kB
SwapPss: 9 kB
VmFlags: \n7f0000000000-7f0000001000 rw-s 00000000 00:01 7 /memfd:x (deleted)
Pss: 4 kB
VmFlags:
"""


def test_partial_total_says_how_many_processes_it_covers(proc):
    shutil.rmtree(add_process(proc, 5_000_001) / "fd")
    add_process(proc, 5_000_002, parent=1)
    sample = Monitor(ROOT_PID).sample()
    assert (sample["processes"], sample["open_fds"], sample["open_fds_processes"]) == (2, 1, 1)
    assert (sample["pss_bytes"], sample["pss_bytes_processes"]) == (4096, 2)


def test_hidden_child_is_counted_but_not_covered(proc):
    (proc / "5000000/task/1").mkdir(parents=True)
    (proc / "5000000/task/1/children").write_text(f"{os.getpid()} 5000009 ")
    sample = Monitor(ROOT_PID).sample()
    assert (sample["processes"], sample["rss_bytes_processes"]) == (2, 1)


def test_zombie_does_not_turn_an_unreadable_total_into_zero(proc):
    add_process(proc, 5_000_001, state="Z")
    (proc / "5000000" / "smaps_rollup").unlink()
    assert Monitor(ROOT_PID).sample()["pss_bytes"] is None


def test_reused_pid_is_not_measured(proc):
    monitor = Monitor(ROOT_PID)
    add_process(proc, ROOT_PID, parent=1, started=2)
    assert monitor.sample()["processes"] is None


@pytest.mark.parametrize("name", ["stat", "status", "smaps_rollup", "io", "limits", "cgroup"])
def test_no_damage_to_a_file_makes_it_raise(proc, name):
    real = Path(f"/proc/{os.getpid()}/{name}").read_bytes()

    @settings(deadline=None, derandomize=True, database=None, max_examples=50)
    @given(st.integers(0, len(real)), st.binary(max_size=20), st.booleans())
    def check(cut, junk, keep_tail):
        (proc / "5000000" / name).write_bytes(real[:cut] + junk + real[cut:] * keep_tail)
        assert set(FIGURES) <= Monitor(ROOT_PID).sample().keys()

    check()


def test_what_a_sandbox_serves(proc):
    folder = proc / str(ROOT_PID)
    (folder / "smaps_rollup").unlink()
    (folder / "smaps").write_text(SMAPS)
    (folder / "fdinfo").mkdir()
    (folder / "fdinfo/0").write_text("flags:\t0100002\n")
    (proc / "meminfo").write_bytes(b"MemTotal: 100 kB\0\0\n\0\0MemAvailable: 60 kB" + bytes(99))
    sample = Monitor(ROOT_PID).sample()
    assert (sample["pss_bytes"], sample["shared_bytes"], sample["open_fds"]) == (7168, 4096, 1)
    assert (sample["host_memory_bytes"], sample["host_memory_limit_bytes"]) == (40960, 102400)


@pytest.mark.parametrize("name", ["smaps", "smaps_rollup"])
def test_rss_under_the_name_of_pss_is_called_rss(proc, caplog, name):
    for folder in (proc / str(ROOT_PID), add_process(proc, ROOT_PID + 1)):
        (folder / "smaps_rollup").unlink()
        (folder / name).write_text(f"{SMAPS.splitlines()[0]}\nRss: 4 kB\nPss: 4 kB\n")
    monitor = Monitor(ROOT_PID, skip_unknown=True)
    sample, rows = monitor.sample(), monitor.processes()
    assert (sample.get("pss_bytes"), sample["memory_bytes"]) == (None, 8192)
    assert [row["memory_kind"] for row in rows] == ["rss", "rss"]
    assert "8.0 KiB RSS" in tables.of_sample(sample, rows, 2)[-2]
    assert "memory_bytes is RSS" in caplog.text


def test_esrch_for_a_live_process_gives_labelled_rss_until_it_passes(proc, monkeypatch):
    refused, real_open = ["smaps_rollup"], os.open

    def refusing_open(path, *arguments, **options):
        if os.path.basename(path) in refused:
            raise OSError(errno.ESRCH, "No such process")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", refusing_open)
    monitor = Monitor(ROOT_PID)
    for expected in ((None, 4096, "rss"), (2048, 2048, "pss")):
        sample, (row,) = monitor.sample(), monitor.processes()
        assert (sample["pss_bytes"], sample["memory_bytes"], row["memory_kind"]) == expected
        refused.clear()


def test_pid_that_is_reused_in_mid_read_is_not_measured(proc, monkeypatch):
    add_process(proc, 5_000_001)
    real_read = ProcFS.read

    def read(self, path, *rest):
        if path == "5000001/status":
            add_process(proc, 5_000_001, started=2)
        return real_read(self, path, *rest)

    monkeypatch.setattr(ProcFS, "read", read)
    assert Monitor(ROOT_PID).sample()["rss_bytes_processes"] == 1


def test_strangers_are_read_once_but_their_pids_can_come_back_as_ours(proc, monkeypatch):
    stranger, read, real_stat = add_process(proc, 5_000_001, parent=1), [], ProcFS.stat
    monitor = Monitor(ROOT_PID)
    monkeypatch.setattr(ProcFS, "stat", lambda *at: read.append(at[1]) or real_stat(*at))
    assert monitor.sample()["processes"] == 1
    assert set(read) == {ROOT_PID}
    stranger.rename(proc / "gone")
    add_process(proc, 5_000_001)
    assert monitor.sample()["processes"] == 2


def test_grandchild_is_found_once_its_parent_can_be_read(proc):
    add_process(proc, 5_000_002, parent=5_000_001)
    monitor = Monitor(ROOT_PID)
    assert monitor.sample()["processes"] == 1
    add_process(proc, 5_000_001)
    assert monitor.sample()["processes"] == 3


def test_sampling_goes_on_while_proc_is_gone_and_recovers(proc, inbox):
    with Monitor(ROOT_PID, interval=0.02, callbacks=[inbox.put]):
        inbox.until(lambda sample: sample["rss_bytes"] == 4096)
        away = proc.rename(proc.with_name("away"))
        inbox.until(lambda sample: all(sample[name] is None for name in FIGURES))
        away.rename(proc)
        inbox.until(lambda sample: sample["rss_bytes"] == 4096)


@pytest.mark.parametrize("name", ["stat", "status", "smaps_rollup"])
def test_read_that_blocks_costs_only_its_own_figure_until_it_returns(proc, inbox, name):
    figure = "pss_bytes_processes" if name == "smaps_rollup" else "rss_bytes_processes"
    path = add_process(proc, 5_000_001) / name
    with Monitor(ROOT_PID, interval=0.02, callbacks=[inbox.put]):
        inbox.until(lambda sample: sample[figure] == 2)
        os.link(path, proc / "real")
        os.mkfifo(proc / "fifo")
        writer = os.open(proc / "fifo", os.O_RDWR)
        (proc / "fifo").replace(path)
        for _ in range(5):
            inbox.until(lambda sample: sample[figure] == 1)
        (proc / "real").replace(path)
        os.close(writer)
        inbox.until(lambda sample: sample[figure] == 2)
