"""A busy worker finishes its sample and unwinds. It is cut short only aloud."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import subprocess
import threading
import time

import psutil
import pytest
import torch

from fixtures.checks import PATIENCE, run_python, wait_until
from fixtures.datasets import Made
from loaderproof import DataLoader
from loaderproof.loader.trainer import engine, shutdown


class Steps:
    """What the workers have done, in order."""

    def __init__(self):
        self._queue, self._seen = multiprocessing.SimpleQueue(), []
        self.note = self._queue.put

    @property
    def seen(self):
        while not self._queue.empty():
            self._seen.append(self._queue.get())
        return self._seen

    def await_step(self, step):
        wait_until(lambda: step in self.seen)

    def blocking(self, index, block=lambda: time.sleep(PATIENCE)):
        if index:
            try:
                self.note("began")
                block()
            finally:
                self.note("unwound")
        return index


@contextlib.contextmanager
def once_dismissed(worker, action):
    """Runs the action on another thread, when the shutdown has begun."""

    def run():
        wait_until(lambda: worker.dismissed_at)
        action()

    (thread := threading.Thread(target=run)).start()
    yield
    thread.join()


@pytest.mark.parametrize("kind", ["map", "stream", "mending"])
def test_worker_finishes_its_sample_and_begins_no_other(caplog, kind):
    steps, may_go_on = Steps(), multiprocessing.Event()

    def read(index):
        steps.note(f"began {index}")
        if index == 5:
            may_go_on.wait()
            time.sleep(0.6)  # longer than a worker gets once it is interrupted
        steps.note(f"ended {index}")
        return index

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return map(read, range(99))

    options = {"replace_bad_samples": int(kind == "mending"), "shutdown_timeout": PATIENCE}
    loader = DataLoader(
        Stream() if kind == "stream" else Made(99, read), 4, **options, num_workers=1
    )
    batches = iter(loader)
    steps.await_step("began 5")
    with once_dismissed(batches._engine.pool.workers[0], may_go_on.set):
        del batches
    assert steps.seen[-2:] == ["began 5", "ended 5"]
    assert caplog.messages == []


@pytest.mark.parametrize("persistent", [False, True])
def test_idle_stream_is_closed_and_ends_its_command(persistent):
    class Piped(torch.utils.data.IterableDataset):
        def __iter__(self):
            command = subprocess.Popen(["sleep", str(PATIENCE)])
            try:
                while True:
                    yield command.pid
            finally:
                command.kill()
                command.wait()

    with DataLoader(Piped(), None, num_workers=1, persistent_workers=persistent) as loader:
        pid = next(iter(loader))
    assert not psutil.pid_exists(pid)


def test_worker_that_overstays_is_interrupted_and_unwinds(caplog):
    steps = Steps()
    batches = iter(DataLoader(Made(3, steps.blocking), num_workers=1, shutdown_timeout=0.5))
    steps.await_step("began")
    del batches
    assert steps.seen == ["began", "unwound"]
    (warning,) = caplog.messages
    assert "was still busy in the sample at index 1" in warning
    assert "and was interrupted" in warning


def test_worker_that_cannot_be_interrupted_is_killed_aloud(caplog):
    def hog():
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        steps.note("deaf")
        ctypes.PyDLL(None).pause()

    steps = Steps()
    dataset = Made(3, lambda index: steps.blocking(index, hog))
    batches = iter(DataLoader(dataset, num_workers=1, shutdown_timeout=0.1))
    steps.await_step("deaf")
    del batches
    (warning,) = caplog.messages
    assert "in the sample at index 1" in warning
    assert "and was killed" in warning


def test_stopped_worker_is_continued_so_that_it_can_leave(caplog):
    steps = Steps()
    dataset = Made(3, lambda i: steps.blocking(i, lambda: signal.raise_signal(signal.SIGSTOP)))
    batches = iter(DataLoader(dataset, num_workers=1, shutdown_timeout=PATIENCE))
    steps.await_step("began")
    del batches
    assert (steps.seen, caplog.messages) == (["began", "unwound"], [])


class Leaving:
    """A worker that exits at a given time of a made-up clock."""

    line = None

    def __init__(self, clock, at):
        self._clock, self.at = clock, at

    @property
    def is_running(self):
        return self._clock[0] < self.at

    def resume(self):
        pass


@pytest.mark.parametrize(
    ("exits", "timeout", "each", "waited"),
    [
        ([0, 0], None, True, 0),
        ([99], None, True, 5),
        ([8, 8, 8, 8], None, True, 8),
        ([4, 8, 12], None, True, 12),
        ([1, 1, 1, 99], None, True, 6),
        ([99, 99], None, True, 10),
        ([99, 99], None, False, 5),
        ([4, 8, 99], None, False, 13),
        ([1, 99, 99], 2, True, 2),
    ],
)
def test_grace_is_torchs_unless_it_is_set(monkeypatch, exits, timeout, each, waited):
    clock = [0]

    def wait_readable(_, seconds):
        clock[0] += seconds

    monkeypatch.setattr(shutdown, "time", type("Time", (), {"monotonic": lambda: clock[0]}))
    monkeypatch.setattr(shutdown, "sockets", type("Sockets", (), {"wait_readable": wait_readable}))
    shutdown.Shutdown(timeout, str).wait([Leaving(clock, at) for at in exits], 0, each=each)
    assert clock == [waited]


def ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def test_ctrl_c_cuts_the_wait_short_for_all_iterators(caplog):
    steps = Steps()
    loader = DataLoader(Made(3, steps.blocking), num_workers=1, shutdown_timeout=10 * PATIENCE)
    iterators = [iter(loader), iter(loader)]
    wait_until(lambda: steps.seen == ["began"] * 2)
    last = iterators[1]._engine.pool.workers[0]
    with pytest.raises(KeyboardInterrupt), once_dismissed(last, ctrl_c):
        loader.close()
    assert steps.seen[2:] == ["unwound"] * 2
    assert ["and was interrupted" in warning for warning in caplog.messages] == [True, True]


def test_ctrl_c_on_a_long_wait_does_not_wait_again(caplog, monkeypatch):
    monkeypatch.setattr(engine, "GRACE_SECONDS", 0.25)
    steps = Steps()
    loader = DataLoader(Made(3, steps.blocking), num_workers=1, shutdown_timeout=10 * PATIENCE)
    batches = iter(loader)
    next(batches)
    steps.await_step("began")
    pool, watchdog = batches._engine.pool, batches._engine._watchdog
    wait = pool.wait

    def impatient_wait(seconds):
        if watchdog.seconds_stalled(pool.workers[0]) >= 0.25:
            ctrl_c()
        return wait(seconds)

    monkeypatch.setattr(pool, "wait", impatient_wait)
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    loader.close()
    assert "in the sample at index 1, 0." in caplog.text


def test_workers_finish_their_sample_at_exit(tmp_path):
    program = f"""
import multiprocessing, time, loaderproof
began = multiprocessing.get_context("fork").Event()
def write(samples):
    with open({os.fspath(tmp_path / "cache")!r}, "w", buffering=1) as file:
        print("head", file=file)
        began.set()
        time.sleep(1.2)
        print("tail", file=file)
options = dict(num_workers=1, collate_fn=write, multiprocessing_context="fork")
batches = iter(loaderproof.DataLoader([0], **options))
began.wait()
"""
    assert run_python("-c", program).stderr == ""
    assert (tmp_path / "cache").read_text() == "head\ntail\n"
