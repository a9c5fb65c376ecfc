"""How iteration ends: closing, dropping, forking and interrupting."""

import collections
import gc
import itertools
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from pathlib import Path

import psutil
import pytest
import torch

from fixtures.checks import assert_same
from fixtures.datasets import Augmented, Made
from loaderproof import DataLoader
from loaderproof.linux import openmp
from loaderproof.loader import interrupts

PIDS = Made(50, lambda _: os.getpid())


def blocking_after_first(index):
    while index:
        signal.pause()
    return os.getpid()


@pytest.mark.parametrize("persistent", [False, True])
def test_with_ends_the_workers_and_the_loader_can_be_used_again(persistent):
    with DataLoader(PIDS, batch_size=None, num_workers=2, persistent_workers=persistent) as loader:
        batches = iter(loader)
        workers = [next(batches), next(batches)]
    assert not any(map(psutil.pid_exists, workers))
    with pytest.raises(RuntimeError, match="closed before the end of its epoch"):
        next(batches)
    assert len(list(loader)) == 50
    loader.close()
    loader.close()


def test_idle_workers_exit_normally():
    exited = multiprocessing.Semaphore(0)

    def init(_):
        multiprocessing.util.Finalize(None, exited.release, exitpriority=0)

    list(DataLoader(range(4), num_workers=2, worker_init_fn=init, shutdown_timeout=100))
    assert exited.get_value() == 2


def test_dropping_the_iterator_kills_a_busy_worker_without_a_collection():
    gc.disable()
    try:
        dataset = Made(3, blocking_after_first)
        worker = next(iter(DataLoader(dataset, None, num_workers=1, shutdown_timeout=0)))
        assert not psutil.pid_exists(worker)
    finally:
        gc.enable()


def test_close_from_another_thread_ends_a_wait():
    loader = DataLoader(Made(3, blocking_after_first), None, num_workers=1, shutdown_timeout=0)
    batches = iter(loader)
    next(batches)
    closer = threading.Thread(target=loader.close)
    closer.start()
    with pytest.raises(RuntimeError, match="closed"):
        next(batches)
    closer.join()


def test_fork_can_start_its_own_epoch_but_not_use_the_parents():
    loader = DataLoader(range(6), None, num_workers=1, persistent_workers=True)
    batches = iter(loader)

    def in_child():
        with pytest.raises(RuntimeError, match="inherited by a fork"):
            next(batches)
        assert list(loader) == list(range(6))

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert list(batches) == list(range(6))


def test_loader_can_be_pickled_while_it_is_in_use():
    loader = DataLoader(range(4), None, num_workers=1)
    batches = iter(loader)
    assert list(pickle.loads(pickle.dumps(loader))) == list(batches)


def test_postponed_handler_runs_once_after_the_block():
    seen = []
    previous = signal.signal(signal.SIGUSR1, handler := lambda *_: seen.append("handler"))
    try:
        with interrupts.postponed():
            signal.raise_signal(signal.SIGUSR1)
            seen.append("block")
        assert signal.getsignal(signal.SIGUSR1) is handler
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert seen == ["block", "handler"]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), SystemExit(143)])
def test_exception_in_a_finaliser_reaches_whoever_dropped_the_object(error):
    errors = [error]

    def action():
        if errors:
            raise errors.pop()

    def drop():
        interrupts.on_release(action)
        for _ in range(2):  # Python looks for exceptions on a backward jump
            pass

    with pytest.raises(type(error)) as caught:
        drop()
    assert caught.value.args == error.args


def _next_interrupted(batches, visited):
    """``next``, with a real SIGINT at the first point not yet visited where Python handles one."""
    passes, landed, trainer = collections.Counter(), [], os.getpid()

    def trace(frame, event, _):
        is_ours = "loaderproof/loader" in frame.f_code.co_filename and os.getpid() == trainer
        if is_ours and event in ("call", "c_return") and not landed:
            caller = frame.f_back
            site = (frame.f_code, frame.f_lasti, caller.f_code, caller.f_lasti)
            passes[site] += 1
            if (point := (site, min(passes[site], 2))) not in visited:
                visited.add(point)
                landed.append(frame.f_code.co_name)
                signal.raise_signal(signal.SIGINT)

    sys.setprofile(trace)
    try:
        batch = next(batches)
    except KeyboardInterrupt:
        batch = None
    finally:
        sys.setprofile(None)
    assert (batch is None) == bool(landed), f"the interrupt in {landed} was lost"
    return batch


def test_interrupt_at_any_point_of_next_never_skips_or_changes_a_batch():
    """Epochs are run until one, its first batch included, has no new point."""

    def start(cls):
        torch.manual_seed(0)
        return iter(cls(Augmented(80), 2, num_workers=1, prefetch_factor=1))

    expected = list(start(torch.utils.data.DataLoader))
    visited, known, refusals = set(), None, []
    while known != len(visited):
        batches, seen, known = start(DataLoader), [], len(visited)
        gc.collect()  # or the last epoch's iterator may be finalised inside this one's next
        try:
            while len(seen) < len(expected) - 3:
                batch = _next_interrupted(batches, visited)
                seen += itertools.islice(batches, 3) if batch is None else [batch]
            seen += batches
        except RuntimeError as error:
            refusals.append(str(error))
            assert_same(seen, expected[: len(seen)])
        else:
            assert_same(seen, expected)
    assert all("its sampler was interrupted" in refusal for refusal in refusals)
    assert len(visited) > max(2 * len(refusals), 50)


def test_no_file_of_openmp_is_left_in_dev_shm():
    def files_of(pid):
        return list(Path("/dev/shm").glob(f"{openmp.FILE_PREFIX}{pid}_*"))

    if not files_of(os.getpid()):
        pytest.skip("this build of torch does not load LLVM's OpenMP")
    with DataLoader(range(2), num_workers=2, persistent_workers=True) as loader:
        assert len(list(loader)) == 2
        ours = [w.pid for w in loader._iterator._workers]
        ours += [psutil.Process(ours[0]).ppid()]
    assert [path for pid in ours for path in files_of(pid)] == []
