import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fixtures.checks import wait_until
from loaderproof import Monitor
from loaderproof.linux.procfs import ProcFS
from loaderproof.monitor import cpu, sampler

FIGURES = ("processes", "cpu_percent", "rss_bytes", "pss_bytes", "open_fds", "threads")
MIB = 1 << 20


@contextlib.contextmanager
def obedient_process():
    """A process, and a function that has it run a line of code."""
    loop = "import os, sys, time\nfor line in sys.stdin: exec(eval(line)); print(flush=True)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", loop], **pipes) as child:

        def run(code):
            print(repr(code), file=child.stdin, flush=True)
            assert child.stdout.readline() == "\n"

        run("pass")
        yield child.pid, run


def test_totals_cover_the_tree_and_pss_counts_shared_pages_once():
    with obedient_process() as (pid, run):
        monitor = Monitor(pid)
        alone = monitor.sample()
        run(f"ballast = b'x' * {200 * MIB}; reader, writer = os.pipe()")
        run("if not os.fork(): os.close(writer); os.read(reader, 1); os._exit(0)")
        wait_until(lambda: monitor.sample()["open_fds"] == 2 * alone["open_fds"] + 3)
        pair = monitor.sample()
    assert (alone["processes"], pair["processes"], pair["pss_bytes_processes"]) == (1, 2, 2)
    assert pair["pss_bytes"] - alone["pss_bytes"] == pytest.approx(200 * MIB, rel=0.1)
    assert pair["rss_bytes"] - alone["rss_bytes"] == pytest.approx(400 * MIB, rel=0.1)


def test_cpu_counts_a_child_that_ended_between_samples(monkeypatch):
    second = os.sysconf("SC_CLK_TCK")
    now = [cpu._now_in_ticks() + 1000 * second]
    monkeypatch.setattr(cpu, "_now_in_ticks", lambda: now[0])
    with obedient_process() as (pid, run):
        monitor = Monitor(pid)
        assert monitor.sample()["cpu_percent"] < 1  # too soon for any but the lifetime average
        run("if not os.fork():\n while time.process_time() < 0.5: pass\n os._exit(0)\nos.wait()")
        now[0] += 2 * second
        assert monitor.sample()["cpu_percent"] == pytest.approx(25, abs=2.5)
        now[0] += 2 * second
        assert monitor.sample()["cpu_percent"] < 1


def test_own_descriptors_are_counted_without_the_monitors():
    program = "import loaderproof; print(loaderproof.Monitor().sample()['open_fds'])"
    assert (
        subprocess.check_output([sys.executable, "-c", program], stdin=subprocess.DEVNULL) == b"3\n"
    )


def test_process_that_has_gone_gives_none():
    with obedient_process() as (pid, _):
        monitor = Monitor(pid)
    assert [monitor.sample()[name] for name in FIGURES] == [None] * len(FIGURES)


def add_process(root, pid, parent, state="S", started=1):
    folder = root / str(pid)
    (folder / "fd").mkdir(parents=True, exist_ok=True)
    (folder / "fd" / "0").touch()
    (folder / "stat").write_text(f"{pid} (a) b) {state} {parent} {'0 ' * 15}1 0 {started}\n")
    (folder / "status").write_text("VmRSS:\t 4 kB\n")
    (folder / "smaps_rollup").write_text("Pss: 2 kB\nPss_Anon: 1 kB\n")
    return folder


@pytest.fixture
def proc(tmp_path, monkeypatch):
    monkeypatch.setattr(sampler, "ProcFS", lambda: ProcFS(str(tmp_path)))
    add_process(tmp_path, 5_000_000, parent=1)
    return tmp_path


def test_partial_total_says_how_many_processes_it_covers(proc):
    shutil.rmtree(add_process(proc, 5_000_001, parent=5_000_000) / "fd")
    add_process(proc, 5_000_002, parent=1)
    sample = Monitor(5_000_000).sample()
    assert (sample["processes"], sample["open_fds"], sample["open_fds_processes"]) == (2, 1, 1)
    assert (sample["pss_bytes"], sample["pss_bytes_processes"]) == (4096, 2)


def test_hidden_child_is_counted_but_not_covered(proc):
    (proc / "5000000/task/1").mkdir(parents=True)
    (proc / "5000000/task/1/children").write_text(f"{os.getpid()} 5000009 ")
    sample = Monitor(5_000_000).sample()
    assert (sample["processes"], sample["rss_bytes_processes"]) == (2, 1)


def test_zombie_does_not_turn_an_unreadable_total_into_zero(proc):
    add_process(proc, 5_000_001, parent=5_000_000, state="Z")
    (proc / "5000000" / "smaps_rollup").unlink()
    assert Monitor(5_000_000).sample()["pss_bytes"] is None


def test_pss_falls_back_on_smaps(proc):
    (proc / "5000000" / "smaps_rollup").unlink()
    (proc / "5000000" / "smaps").write_text("Pss: 3 kB\nSwapPss: 9 kB\nPss: 4 kB\n")
    assert Monitor(5_000_000).sample()["pss_bytes"] == 7 * 1024


def test_reused_pid_is_not_measured(proc):
    monitor = Monitor(5_000_000)
    add_process(proc, 5_000_000, parent=1, started=2)
    assert monitor.sample()["processes"] is None


@pytest.mark.parametrize("name", ["stat", "status", "smaps_rollup"])
def test_no_damage_to_a_file_makes_it_raise(proc, name):
    real = Path(f"/proc/{os.getpid()}/{name}").read_bytes()

    @settings(deadline=None, derandomize=True, database=None)
    @given(st.integers(0, len(real)), st.binary(max_size=20), st.booleans())
    def check(cut, junk, keep_tail):
        (proc / "5000000" / name).write_bytes(real[:cut] + junk + real[cut:] * keep_tail)
        assert set(FIGURES) <= Monitor(5_000_000).sample().keys()

    check()


def test_rss_agrees_with_psutil():
    with obedient_process() as (pid, _):
        expected = psutil.Process(pid).memory_info().rss
        assert Monitor(pid).sample()["rss_bytes"] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("pid", [0, -1, "12", True])
def test_bad_pid_is_refused(pid):
    with pytest.raises(ValueError, match="pid must be"):
        Monitor(pid)
