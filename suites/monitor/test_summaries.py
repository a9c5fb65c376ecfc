"""What is made of a log: its runs, their memory, and the lines that can't be read."""

import json

import pytest

from fixtures import proctrees
from fixtures.checks import ROOT, wait_until
from fixtures.puppet import puppet
from loaderproof import Monitor
from loaderproof.cli import main
from loaderproof.linux.procfs import ProcFS
from loaderproof.monitor import memory, process
from loaderproof.monitor.reader import Reader

MIB = 1 << 20


def line(time, trainer, workers=0, kind="pss", pid=7, **more):
    rows = [{"role": "root", "memory_bytes": trainer * MIB, "memory_kind": "pss"}]
    rows += [{"role": "worker", "memory_bytes": workers * MIB, "memory_kind": kind}] * bool(workers)
    content = {"format": "loaderproof-monitor", "version": 1, "time": time, "pid": pid}
    content |= {"memory_bytes": (trainer + workers) * MIB, "workers": len(rows) - 1}
    content |= {"memory_bytes_processes": len(rows), "cgroup_memory_limit_bytes": 1000 * MIB}
    content["pss_bytes_processes"] = sum(row["memory_kind"] == "pss" for row in rows)
    return json.dumps(content | {"per_process": rows} | more)


@pytest.fixture
def read(tmp_path, capsys):
    def read(lines, *options, encoding="utf-8", status=0):
        (tmp_path / "log").write_text("\n".join(lines), encoding)
        assert main(["monitor", "--read", str(tmp_path / "log"), *options]) == status
        return "".join(capsys.readouterr())

    return read


def test_summary_leads_with_the_peak_its_limit_and_its_owners(read):
    text = read([line(n, 300, 50 * (n % 2)) for n in range(40)])
    assert text.splitlines()[1:3] == [
        "  Memory peaked at 350 MiB, 35% of its cgroup's 1000 MiB: 300 MiB in the trainer, "
        "50.0 MiB in 1 worker.",
        "  After the first quarter of the run it did not keep growing.",
    ]


@pytest.mark.parametrize("samples", [41, 4001])
def test_growth_is_measured_against_the_limit(read, samples):
    text = read(
        [line(2400 * n / (samples - 1), 100 + 400 * n / (samples - 1)) for n in range(samples)]
    )
    rate, left = text.split("growing, by ")[1].split(
        " MiB a minute: at that rate it meets the limit in "
    )
    assert (float(rate), int(left.split()[0])) == (pytest.approx(10, 0.06), pytest.approx(50, 0.06))


def test_spike_of_rss_in_an_older_log_is_only_a_bound(read, tmp_path):
    lines = [line(0, 300, 50), line(1, 300, 417, "rss"), line(2, 300, 50)]
    text = read(lines, "--plot", str(tmp_path / "run.svg"))
    assert "peaked at 350 MiB" in text
    assert "1 sample with only an upper bound, of up to 717 MiB" in text
    picture = (tmp_path / "run.svg").read_text()
    for words in ("Process 7 from", "at most", "limit: 1000 MiB", "workers", "memory, MiB"):
        assert words in picture


@pytest.mark.parametrize(
    "second",
    [{"time": 9, "pid": 8}, {"time": 5000}, {"time": 9, "version": 3, "run": 9.0}],
    ids=["another process", "the same pid, later", "a named run"],
)
def test_each_run_is_summed_up_by_itself(read, second):
    began = second.pop("time")
    lines = [line(n, 371) for n in range(9)] + [line(began + n, 5, **second) for n in range(9)]
    _, first, _, last, _ = read(lines, "--verbose").split("\n\n")
    assert ("9 samples" in first, "371 MiB" in first) == (True, True)
    assert ("9 samples" in last, "5.0 MiB" in last) == (True, True)


@pytest.mark.parametrize(
    ("damaged", "cause"),
    [
        (line(1, 5, memory_bytes="5"), "line 2 has '5' for memory_bytes, which must be a number"),
        (line(1, 5).replace("workers", "workerss"), "did you mean 'workers'?"),
        (line(1, 5, per_process=[3]), "line 2 has no list of objects"),
        (line(1e20, 5), "line 2 has no valid time"),
        (line(1, 5)[:-9], "line 2 is cut off"),
    ],
)
def test_damaged_line_is_named_with_its_cause(read, damaged, cause):
    text = read([line(0, 5), damaged, line(2, 5)])
    assert "2 samples" in text
    assert cause in text


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32"])
def test_other_encoding_is_named(read, encoding):
    assert "line 1 is not text in UTF-8" in read([line(0, 5)], encoding=encoding, status=2)


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("fixtures/stored/monitor-*")), ids=lambda p: p.name
)
def test_stored_log_is_one_whole_run(read, path):
    text = read(lines := path.read_text().splitlines())
    assert f": {len(lines)} sample" in text.splitlines()[0]
    assert "left out" not in text


def assert_agrees(reading, total, bound):
    assert sum(row.get("memory_bytes", 0) for row in reading.per_process) == total
    assert (reading.totals["memory_bytes"], reading.totals["memory_bound"]) == (total, bound)


def test_worker_that_comes_or_goes_is_never_counted_by_its_rss(tmp_path, monkeypatch):
    root = proctrees.ROOT_PID
    proctrees.add_process(tmp_path, root, parent=1)
    reader = Reader(ProcFS(str(tmp_path)), root, is_rationed=True)
    assert_agrees(reader.read(), 2048, 0)
    worker = proctrees.add_process(tmp_path, root + 1)
    with monkeypatch.context() as rationed:
        rationed.setattr(memory.MemoryMeter, "_is_due", lambda *_: False)
        assert_agrees(reader.read(), 2048, -1)
    monkeypatch.setattr(memory.MemoryMeter, "_is_due", lambda *_: True)
    assert_agrees(reader.read(), 4096, 0)
    (worker / "smaps_rollup").unlink()
    assert_agrees(reader.read(), 2048 + 4096, 1)  # as when it is denied
    read_memory = process.read_memory

    def exiting(proc, stat):
        (worker / "status").write_text("")
        return read_memory(proc, stat)

    monkeypatch.setattr(process, "read_memory", exiting)
    assert_agrees(reader.read(), 2048, -1)


@pytest.mark.parametrize(
    ("work", "is_copying"),
    [
        ("sum(map(len, texts))", True),
        ("kept = [text + '!' for text in map(str, range(10**6))]", False),
    ],
    ids=["reading what was inherited", "a leak"],
)
def test_copying_by_a_fork_is_told_from_a_leak(caplog, monkeypatch, work, is_copying):
    monkeypatch.setattr("loaderproof.monitor.alerts._LEAST_COPIED_BYTES", 16 * MIB)
    with puppet() as (pid, run):
        monitor = Monitor(pid)
        run("texts = list(map(str, range(10**6)))")
        run("orders, order = os.pipe(); done, tell = os.pipe()")
        child = f"os.close(order); os.read(orders, 1); {work}; os.write(tell, b'x')"
        run(f"if not os.fork(): {child}; os.read(orders, 1); os._exit(0)")
        before = wait_until(lambda: (now := monitor.sample())["pss_bytes_processes"] == 2 and now)
        run("os.write(order, b'x'); os.read(done, 1)")
        after = monitor.sample()
    grown = after["memory_bytes"] - before["memory_bytes"]
    assert grown > 40 * MIB
    assert after["copied_bytes"] / grown == pytest.approx(int(is_copying), abs=0.1)
    assert ("is no leak" in caplog.text) == is_copying


def test_many_workers_take_turns_and_none_is_left_out(tmp_path):
    root = proctrees.ROOT_PID
    proctrees.add_process(tmp_path, root, parent=1)
    folders = [proctrees.add_process(tmp_path, root + n) for n in range(1, 21)]
    for stat in (folder / "stat" for folder in folders):
        stat.write_text(stat.read_text().replace("(a) b)", "(pt_data_worker)"))
    reader = Reader(ProcFS(str(tmp_path)), root, is_rationed=True)
    assert reader.read().totals["open_fds"] == 21
    for folder in folders:
        (folder / "fd/1").touch()
    assert [reader.read().totals["open_fds"] for _ in range(3)] == [29, 37, 41]
