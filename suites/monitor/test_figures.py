"""Each figure, against a workload of known size."""

import os
import subprocess
import sys
import time

import psutil
import pytest
import torch

from fixtures.checks import run_python, wait_until
from fixtures.datasets import Made, Tripwire
from fixtures.flaky_storage import Outage
from fixtures.puppet import puppet
from loaderproof import DataLoader, Monitor
from loaderproof.monitor import cpu

FIGURES = ("processes", "cpu_percent", "rss_bytes", "pss_bytes", "open_fds", "threads")
MIB = 1 << 20


def growth(monitor, work):
    before = monitor.sample()
    work()
    return {k: v - before[k] for k, v in monitor.sample().items() if None not in (v, before[k])}


def about(size):
    return pytest.approx(size, rel=0.1)


def test_totals_cover_the_tree_and_pss_counts_shared_pages_once():
    with puppet() as (pid, run):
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
    with puppet() as (pid, run):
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
    with puppet() as (pid, _):
        monitor = Monitor(pid)
    assert [monitor.sample()[name] for name in FIGURES] == [None] * len(FIGURES)


def test_rss_agrees_with_psutil():
    with puppet() as (pid, _):
        assert Monitor(pid).sample()["rss_bytes"] == about(psutil.Process(pid).memory_info().rss)


def test_busy_child_shows_its_own_cpu_and_its_parent_none(monkeypatch):
    now = [cpu._now_in_ticks()]
    monkeypatch.setattr(cpu, "_now_in_ticks", lambda: now[0])
    with puppet() as (pid, run):
        monitor = Monitor(pid)
        run("done, tell = os.pipe(); stay, hold = os.pipe()")
        work = "while time.process_time() < 0.5: pass\n os.write(tell, b'x'); os.read(stay, 1)"
        run(f"if not os.fork():\n os.close(hold)\n {work}; os._exit(0)\nos.read(done, 1)")
        now[0] += 1.5 * os.sysconf("SC_CLK_TCK")
        monitor.sample()
    parent, child = monitor.processes()
    assert (parent["role"], child["role"]) == ("root", "other")
    assert (parent["cpu_percent"], child["cpu_percent"]) == (pytest.approx(0, abs=3), about(33.3))


def test_threads_and_descriptors_of_every_kind(caplog):
    with puppet() as (pid, run):
        monitor = Monitor(pid)
        run("import resource, socket, threading")
        run("resource.setrlimit(resource.RLIMIT_NOFILE, (200, 300))")
        run("kept = [(os.pipe(), socket.socketpair(), os.eventfd(0)) for _ in range(20)]")
        run("for _ in range(9): threading.Thread(target=time.sleep, args=[999], daemon=1).start()")
        sample = monitor.sample()
        assert (sample["threads"], sample["open_fds"]) == (10, 103)
        assert (sample["fd_limit_percent"], monitor.processes()[0]["fd_limit"]) == (51.5, 200)
        assert "descriptors" not in caplog.text
        run("more = [os.pipe() for _ in range(35)]")
        monitor.sample(), monitor.sample()
    assert caplog.text.count("has 173 of its 200 descriptors open") == 1


def test_io_counts_children_that_have_ended(tmp_path):
    path, size = str(tmp_path / "file"), 64 * MIB  # beside which metadata is small
    write = f"f = open({path!r}, 'wb', 0); f.write(bytes({size})); os.fsync(f.fileno())"
    read = (
        f"os.posix_fadvise(f.fileno(), 0, 0, os.POSIX_FADV_DONTNEED); open({path!r}, 'rb').read()"
    )
    with puppet() as (pid, run):
        work = f"if not os.fork(): {write}; {read}; os._exit(0)\nos.wait()"
        grown = growth(Monitor(pid), lambda: run(work))
    assert (grown["written_bytes"], grown["read_bytes"]) == (about(size), about(size))
    if not os.major(os.stat(path).st_dev):
        pytest.skip("the disk figures need a temporary folder on a block device")
    assert (grown["disk_written_bytes"], grown["disk_read_bytes"]) == (about(size), about(size))


def test_workers_are_labelled_and_slabs_respawns_and_waits_counted():
    tripwire, monitor = Tripwire([1]), Monitor()

    def read(index):
        time.sleep(0.05)
        return torch.full((8 * MIB,), tripwire.touch(index), dtype=torch.uint8)

    kept = []
    with DataLoader(Made(8, read), num_workers=2, persistent_workers=True) as loader:
        grown = growth(monitor, lambda: kept.extend(b for b in loader if b.max() < 255))
        workers = {row["pid"] for row in monitor.processes() if row["role"] == "worker"}
        assert {worker.pid for worker in loader._iterator._workers} <= workers
    assert (grown["workers"], grown["loader_respawns"]) == (2, 1)
    assert grown["loader_wait_seconds"] == about(loader.stats.wait_seconds)
    assert grown["shared_bytes"] == about(len(kept) * 8 * MIB)


def test_retries_are_counted():
    loader = DataLoader(Made(2, Outage([1]).touch), num_workers=1, retry_on=OSError)
    assert growth(Monitor(), lambda: list(loader))["loader_retries"] == 1


def test_counters_of_an_older_loader_are_read():
    with puppet() as (pid, run):
        run("import struct; from loaderproof.linux import counters")
        run("counters._LAYOUT = struct.Struct('2d'); counters.own()[0] = 2")
        sample = Monitor(pid).sample()
    assert (sample["loader_respawns"], sample["loader_retries"]) == (2, 0)


def test_torchs_workers_are_labelled_too():
    monitor, batches = Monitor(), iter(torch.utils.data.DataLoader(range(9), num_workers=2))
    next(batches), next(batches)
    workers = {row["pid"] for row in monitor.processes() if row["role"] == "worker"}
    assert {worker.pid for worker in batches._workers} <= workers


def test_counters_of_a_fork_add_to_its_parents_and_outlast_it():
    with puppet() as (pid, run):
        run("from loaderproof.linux.counters import own; own()[0] = 2")
        monitor = Monitor(pid)
        run("done, tell = os.pipe(); stay, hold = os.pipe()")
        child = "os.close(hold); own()[0] += 3; os.write(tell, b'x'); os.read(stay, 1); os._exit(0)"
        run(f"if not os.fork(): {child}\nos.read(done, 1)")
        assert monitor.sample()["loader_respawns"] == 5
        run("os.close(hold); os.wait()")
        assert monitor.sample()["loader_respawns"] == 5


def test_dev_shm_is_the_jobs_own_and_warns_once(namespaces):
    program = f"""
import os
from loaderproof import Monitor
from loaderproof.linux import namespaces
namespaces.isolate_next_child()
if os.fork():
    os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
mounts = namespaces.PrivateMounts()
mounts.mount_fresh("proc", "/proc")
mounts.mount_fresh("tmpfs", "/dev/shm", "size=10m")
monitor = Monitor()
for size in (5, 9, 9):
    open("/dev/shm/file", "wb", 0).write(bytes(size * {MIB}))
    sample = monitor.sample()
    print(sample["dev_shm_bytes"] / {MIB}, sample["dev_shm_limit_bytes"] / {MIB}, flush=True)
"""
    done = run_python("-c", program)
    assert done.stdout.split() == ["5.0", "10.0", *["9.0", "10.0"] * 2], done.stderr
    assert done.stderr.count("/dev/shm holds") == done.stderr.count("9.0 MiB of its 10.0 MiB") == 1


def test_host_memory_agrees_with_psutil():
    assert Monitor().sample()["host_memory_limit_bytes"] == psutil.virtual_memory().total


def test_unknowns_can_be_left_out():
    with puppet() as (pid, _):
        full, known = Monitor(pid).sample(), Monitor(pid, skip_unknown=True).sample()
    assert full["loader_respawns"] is None
    assert "loader_respawns" not in known
    assert all(type(value) in (int, float) for value in known.values())


@pytest.mark.parametrize(
    "options",
    [
        *({"pid": pid} for pid in (0, -1, "12", True)),
        *({"interval": interval} for interval in (0, float("nan"), "1")),
        {"log": 1},
        {"callbacks": print},
        {"callbacks": "print"},
    ],
    ids=str,
)
def test_bad_argument_is_refused(options):
    with pytest.raises((TypeError, ValueError), match=f"{min(options)} must be"):
        Monitor(**options)
