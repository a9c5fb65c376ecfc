"""A worker that makes no progress is named, and is killed only if it is hopeless or on request."""

import ctypes
import logging
import multiprocessing
import os
import signal
import threading
import time

import psutil
import pytest
import torch

from fixtures.checks import run_python
from fixtures.datasets import Dealt, Made
from loaderproof import DataLoader
from loaderproof.loader.trainer import watchdog


def stuck_holding_the_gil(index):
    while index == 3:
        ctypes.PyDLL(None).pause()
    return index


@pytest.mark.parametrize(
    ("dataset", "place"),
    [
        (Made(4, stuck_holding_the_gil), "worker 1 .* in the sample at index 3"),
        (Dealt(Made(4, stuck_holding_the_gil)), "worker 0 .* in sample . of its stream"),
    ],
    ids=["map", "iterable"],
)
def test_timeout_names_the_worker_its_sample_and_its_stack(dataset, place):
    pattern = f"(?s)timed out after 2 seconds.*{place}.*line \\d+ in stuck_holding_the_gil"
    with pytest.raises(RuntimeError, match=pattern) as caught:
        list(DataLoader(dataset, 2, num_workers=2, timeout=2, shutdown_timeout=0))
    assert "loaderproof/loader" not in str(caught.value)


@pytest.mark.parametrize("wait", ["process lock", "timed thread lock", "other thread"])
def test_long_stall_is_logged_once_and_the_slow_sample_is_spared(caplog, monkeypatch, wait):
    monkeypatch.setattr(watchdog, "_LONG_STALL_SECONDS", 1)
    monkeypatch.setattr(watchdog, "_DEADLOCK_SECONDS", 0.25)
    gate = multiprocessing.Semaphore(0)

    def slow_read(index):
        if wait == "process lock":
            gate.acquire()
        elif wait == "timed thread lock":
            while not gate.acquire(False):
                threading.Event().wait(1.5)
        else:
            (thread := threading.Thread(target=gate.acquire)).start()
            thread.join()
        return index

    monkeypatch.setattr(logging.getLogger("loaderproof"), "filters", [lambda _: not gate.release()])
    loader = DataLoader(Made(1, slow_read), None, num_workers=1)
    assert list(loader) == [0]
    (warning,) = caplog.messages
    assert "is held up in the sample at index 0" in warning
    assert "in slow_read" in warning
    assert loader.stats.respawns == 0


def test_stall_timeout_replaces_the_worker(caplog):
    first_try = multiprocessing.Semaphore(1)

    def flaky_read(index):
        while index == 2 and first_try.acquire(False):
            time.sleep(600)
        return index

    assert list(DataLoader(Made(4, flaky_read), None, num_workers=1, stall_timeout=1)) == [
        *range(4)
    ]
    assert "stalled for more than stall_timeout=1 s in the sample at index 2" in caplog.text
    assert "in flaky_read" in caplog.text


def test_stalled_worker_unwinds_before_it_is_replaced():
    lock, first_try = multiprocessing.Lock(), multiprocessing.Semaphore(1)

    def flaky_read(index):
        with lock:
            while first_try.acquire(False):
                time.sleep(600)
        return index

    assert list(DataLoader(Made(2, flaky_read), None, num_workers=1, stall_timeout=1)) == [0, 1]


def test_sample_that_always_stalls_becomes_an_error():
    options = {"num_workers": 1, "stall_timeout": 1, "max_retries": 1}
    with pytest.raises(RuntimeError, match=r"(?s)index 3, on each of 2 attempts.*holding_the_gil"):
        list(DataLoader(Made(4, stuck_holding_the_gil), 4, **options))


def test_lock_that_was_held_at_the_fork_is_recovered_from(visible_system_calls, caplog):
    lock = threading.Lock()

    def guarded_read(index):
        with lock:
            return index

    with lock:
        batches = iter(DataLoader(Made(6, guarded_read), None, num_workers=2))
    assert list(batches) == list(range(6))
    assert len(caplog.messages) == 2
    for warning in caplog.messages:
        assert "was deadlocked" in warning
        assert "in guarded_read" in warning


def test_openmp_after_a_fork_is_explained(visible_system_calls):
    if "OpenMP" not in torch.__config__.parallel_info().rpartition("backend")[2]:
        pytest.skip("this torch does not use OpenMP")
    if any("/libomp" in mapping.path for mapping in psutil.Process().memory_maps()):
        pytest.skip("LLVM's OpenMP survives a fork")
    program = """
import torch, loaderproof.loader.trainer.watchdog
loaderproof.loader.trainer.watchdog._DEADLOCK_SECONDS = 0.5
def in_parallel(_):
    torch.set_num_threads(2)
    return torch.ones(1 << 20).sum()
in_parallel(0)
list(loaderproof.DataLoader([0], num_workers=1, collate_fn=in_parallel,
                            multiprocessing_context="fork"))
"""
    done = run_python("-c", program)
    error = done.stderr.rpartition("RuntimeError: ")[2]
    assert "was deadlocked" in error
    assert "OpenMP" in error
    assert "in in_parallel" in error


def test_worker_that_has_no_stack_to_give_is_named_with_its_wait(visible_system_calls, tmp_path):
    os.mkfifo(tmp_path / "shard")

    def deaf(index):
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        os.read(os.open(tmp_path / "shard", os.O_RDWR), 1)

    ending = rf"at index 0\.\nIt is blocked reading the named pipe {tmp_path}/shard\.$"
    with pytest.raises(RuntimeError, match=ending):
        list(DataLoader(Made(1, deaf), num_workers=1, timeout=2, shutdown_timeout=0))
