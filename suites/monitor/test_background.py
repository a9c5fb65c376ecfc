"""Sampling in the background, and all that must not take training down with it."""

import json
import os
import resource
import sys
import threading

import psutil
import pytest

from fixtures.checks import PATIENCE, ROOT, wait_until
from fixtures.proctrees import ROOT_PID
from fixtures.puppet import puppet
from loaderproof import Monitor
from loaderproof.harness.spec import Script
from loaderproof.model import events
from loaderproof.monitor import log
from loaderproof.monitor.fields import Reading
from loaderproof.monitor.summary import Summary


def helpers():
    return [child for child in psutil.Process().children() if child.name() == "lp_monitor"]


def test_samples_reach_callbacks_log_and_summary_and_nothing_is_left(tmp_path, inbox):
    path, me = tmp_path / "new/run.jsonl", psutil.Process()
    with puppet() as (pid, run):
        before = me.num_fds(), set(threading.enumerate())
        with Monitor(pid, interval=0.02, log=path, callbacks=[inbox.put]) as monitor:
            assert inbox.get(timeout=PATIENCE).keys() == Monitor(pid).sample().keys()
            assert path.read_text().count("\n") >= 1
            run("ends = [os.pipe() for _ in range(10)]")
        assert (me.num_fds(), set(threading.enumerate()), helpers()) == (*before, [])
    lines, summary = list(map(json.loads, path.read_text().splitlines())), monitor.summary()
    assert len(lines) == summary["samples"] == inbox.qsize() + 1
    assert lines[-1]["open_fds"] == lines[-1]["per_process"][0]["open_fds"] == 23
    assert summary["open_fds_max"] == 23 > summary["open_fds_mean"] >= 3


def test_empty_block_gets_one_sample_without_the_helper_in_it():
    with Monitor(interval=1000) as monitor, pytest.raises(RuntimeError, match="running already"):
        monitor.start()
    assert monitor.summary()["samples"] == 1
    assert monitor.summary()["processes_max"] == Monitor().sample()["processes"]


def test_summary_weighs_each_sample_by_its_time():
    summary = Summary()
    for time, cpu, waited in ((0, 900, 1), (3, 100, 2), (4, 20, 5)):
        summary.add(Reading(time, 1, {"cpu_percent": cpu, "loader_wait_seconds": waited}, []))
    figures = summary.figures()
    assert figures["cpu_percent_mean"] == pytest.approx(80, abs=0.01)
    assert (figures["cpu_percent_max"], figures["loader_wait_seconds"]) == (900, 5)
    assert (figures["seconds"], figures["pss_bytes_max"]) == (4, None)


def test_costly_pss_is_rationed_and_says_its_age(inbox):
    with puppet() as (pid, run):
        run("import mmap; maps = [mmap.mmap(-1, 4096) for _ in range(20_000)]")
        with Monitor(pid, interval=0.02, callbacks=[inbox.put]):
            first = inbox.get(timeout=PATIENCE)
            aged = inbox.until(lambda sample: sample["pss_age_seconds"] > 0)
    assert first["pss_age_seconds"] == 0
    assert aged["pss_bytes"] == pytest.approx(first["pss_bytes"], rel=0.1)


def test_callback_that_raises_is_reported_once_and_stops_nothing(proc, inbox, caplog):
    with Monitor(ROOT_PID, interval=0.02, callbacks=[sys.exit, dict.clear, inbox.put]):
        for _ in range(3):
            assert inbox.get(timeout=PATIENCE)["processes"] == 1
    (warning,) = caplog.messages
    assert "callback <built-in function exit> raised" in warning


def test_stuck_callback_holds_up_neither_the_log_nor_the_end(proc, tmp_path):
    freed, path = threading.Event(), tmp_path / "log"
    with Monitor(ROOT_PID, interval=0.01, log=path, callbacks=[lambda _: freed.wait()]):
        wait_until(lambda: path.read_text().count("\n") > 10)
    freed.set()
    wait_until(lambda: not helpers())


def test_log_resumes_after_a_full_disk(proc, inbox, tmp_path, caplog):
    path = tmp_path / "log"
    with Monitor(ROOT_PID, interval=0.02, log=path, callbacks=[inbox.put]):
        inbox.get(timeout=PATIENCE)
        (helper,), (_, hard) = helpers(), resource.getrlimit(resource.RLIMIT_FSIZE)
        helper.rlimit(resource.RLIMIT_FSIZE, (20_001, hard))
        wait_until(lambda: caplog.messages)
        count = inbox.qsize()
        wait_until(lambda: inbox.qsize() > count + 3)
        helper.rlimit(resource.RLIMIT_FSIZE, (hard, hard))
    assert len(caplog.messages) == 1
    *_, torn, last = (list(log.read(path)))[: path.read_bytes()[:20_001].count(b"\n") + 2]
    assert ("is cut off" in torn, last.totals["processes"]) == (True, 1)


def test_enospc_is_named(proc, caplog):
    with Monitor(ROOT_PID, log="/dev/full") as monitor:
        pass
    assert "can't write to /dev/full: No space left on device" in caplog.text
    assert monitor.summary()["samples"] >= 1


def test_log_that_cannot_be_opened_raises_at_once():
    with pytest.raises(OSError, match="/dev/null"):
        Monitor(log="/dev/null/log").start()


def test_killed_helper_is_replaced(proc, inbox):
    with Monitor(ROOT_PID, interval=0.02, callbacks=[inbox.put]):
        inbox.get(timeout=PATIENCE)
        (helper,) = helpers()
        helper.kill()
        wait_until(lambda: not helper.is_running())
        count = inbox.qsize()
        wait_until(lambda: inbox.qsize() > count)


@pytest.mark.parametrize("python", ["/no/such/python", "/bin/false"])
def test_without_a_helper_a_thread_samples(proc, monkeypatch, python):
    monkeypatch.setattr(sys, "executable", python)
    with Monitor(ROOT_PID) as monitor:
        pass
    assert monitor.summary()["rss_bytes_max"] == 4096


BEGINNING = """
import ctypes, os, signal, sys, threading, time
from loaderproof import Monitor
sampled = threading.Semaphore(0)
monitor = Monitor(interval=0.01, log=sys.argv[1], callbacks=[lambda _: sampled.release()])
"""
ENDINGS = {
    "exit while it runs": ("monitor.start(); sampled.acquire()", 0),
    "exit at once": ("monitor.start()", 0),
    "killed": ("monitor.start(); sampled.acquire(); signal.raise_signal(9)", -9),
    "killed while a fork lives on": (
        """
import warnings; warnings.simplefilter("ignore", DeprecationWarning)
monitor.start(); sampled.acquire()
(line,) = [p for p in monitor._reader.finder.find() if p.name == "lp_monitor"]
from loaderproof.linux.pidfd import open_pidfd
helper = open_pidfd(line.pid)
if os.fork() == 0:
    import select
    select.select([helper], [], [])
    os._exit(0)
signal.raise_signal(9)""",
        -9,
    ),
    "Ctrl+C": (
        """
sys.excepthook = lambda *_: None
with monitor:
    sampled.acquire()
    os.killpg(os.getpid(), signal.SIGINT)
    time.sleep(100)""",
        -2,
    ),
    "forks while it samples": (
        """
import warnings; warnings.simplefilter("ignore", DeprecationWarning)
with monitor:
    over = threading.Event()
    def sample():
        while not over.is_set():
            monitor.sample()
    threading.Thread(target=sample).start()
    for _ in range(10):
        sampled.acquire()
        if os.fork() == 0:
            sys.exit(0 if monitor.sample()["processes"] and monitor.summary() else 1)
        assert os.wait()[1] == 0
    over.set()
    while sampled.acquire(blocking=False):
        pass
    sampled.acquire()""",
        0,
    ),
    "a fork of the moment at which the helper starts lives on": (
        """
import warnings; warnings.simplefilter("ignore", DeprecationWarning)
reader, writer = os.pipe()
def fork_ahead_of_exec(frame, event, function):
    if event == "c_call" and function.__name__ in ("fork_exec", "posix_spawn") and not os.fork():
        os.close(writer)
        os._exit(len(os.read(reader, 1)))
threading.setprofile(fork_ahead_of_exec)
with monitor:
    sampled.acquire()
os.close(writer)
os.wait()""",
        0,
    ),
    "the log goes on while the GIL is stuck": (
        """
with monitor:
    sampled.acquire()
    lines = f"$(wc -l < {sys.argv[1]})"
    wait = f"n={lines}; until [ {lines} -gt $((n + 5)) ]; do :; done"
    ctypes.PyDLL(None).system(wait.encode())""",
        0,
    ),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_trainer_ends_as_it_would_with_no_noise_or_leftover(runner, tmp_path, name):
    ending, status = ENDINGS[name]
    (tmp_path / "train.py").write_text(BEGINNING + ending)
    arguments = (os.fspath(tmp_path / "log"),)
    history = runner.run_script(Script(str(tmp_path / "train.py"), arguments, (sys.executable,)))
    assert (history.status, history.stderr, history.of(events.Leak, events.Stall)) == (
        status,
        "",
        [],
    )
    assert next(log.read(tmp_path / "log")).totals["processes"] >= 1


@pytest.mark.parametrize("version", range(1, log.VERSION + 1))
def test_stored_log_opens_whole(version):
    path = ROOT / f"fixtures/stored/monitor-v{version}.jsonl"
    for line, reading in zip(path.read_text().splitlines(), log.read(path), strict=True):
        assert json.loads(log.encode(reading)) == json.loads(line) | {"version": log.VERSION}
