import ctypes
import itertools
import math
import multiprocessing
import os
import random
import signal
import time

import numpy as np
import psutil
import pytest
import torch

from fixtures import datasets
from fixtures.checks import wait_until
from fixtures.datasets import Made, Tripwire
from loaderproof import DataLoader
from loaderproof.linux import blocking
from loaderproof.linux.procfs import ProcFS
from loaderproof.loader.worker import map_source


def plain(dataset, **options):
    return DataLoader(dataset, **{"batch_size": None, "num_workers": 1, **options})


def test_each_recovery_logs_one_warning_with_the_cause(caplog):
    tripwire = Tripwire([3, 8])
    assert list(plain(Made(12, tripwire.touch), num_workers=2)) == list(range(12))
    first, second = sorted(caplog.messages)
    assert "worker 0" in first
    assert "killed by SIGKILL in the sample at index 8" in first
    assert "index 3" in second


def test_out_of_order_delivery_has_every_index_once_despite_kills():
    tripwire = Tripwire([3, 4, 17])
    assert sorted(plain(Made(30, tripwire.touch), num_workers=2, in_order=False)) == [*range(30)]
    assert tripwire.is_spent


def test_retries_are_not_bounded_over_the_run():
    tripwire = Tripwire(range(0, 40, 2), times=3)
    assert list(plain(Made(40, tripwire.touch))) == list(range(40))
    assert tripwire.is_spent


def test_sample_that_always_kills_is_named_and_takes_only_its_batch():
    tripwire = Tripwire([6], times=4, number=signal.SIGTERM)
    batches = iter(DataLoader(Made(12, tripwire.touch), 4, num_workers=1))
    assert next(batches).tolist() == [0, 1, 2, 3]
    with pytest.raises(RuntimeError, match="SIGTERM in the sample at index 6, on each of 4"):
        next(batches)
    assert next(batches).tolist() == [8, 9, 10, 11]
    assert tripwire.is_spent


def test_deaths_in_different_samples_blame_none_of_them():
    with pytest.raises(RuntimeError, match=r"batch of indices \[0, 1, 2, 3\], on each of 2"):
        list(DataLoader(Made(4, Tripwire([1, 2]).touch), 4, num_workers=1, max_retries=1))


def test_worker_that_never_starts_is_given_up():
    with pytest.raises(RuntimeError, match=r"status 7 while starting. It has died 2 times"):
        list(plain(range(4), worker_init_fn=lambda _: os._exit(7)))


def test_replacement_sees_the_trainer_as_it_was_when_iteration_began():
    tripwire = Tripwire([9])
    dataset = Made(12, lambda i: (tripwire.touch(i), torch.ones(2, 2) @ torch.ones(2, 2)))
    batches = iter(plain(dataset))
    dataset.make = None
    with torch.autocast("cpu"):
        assert {product.dtype for _, product in batches} == {torch.float32}
    assert tripwire.is_spent


def test_stopped_worker_is_resumed_with_one_warning(caplog):
    assert list(plain(Made(4, Tripwire([2], number=signal.SIGSTOP).touch))) == [0, 1, 2, 3]
    (message,) = caplog.messages
    assert "was stopped by a signal" in message


def test_worker_held_by_a_debugger_is_left_alone(caplog):
    seize, interrupt, detach = 0x4206, 0x4207, 17
    libc = ctypes.CDLL(None, use_errno=True)
    batches = iter(plain(Made(9, lambda _: os.getpid()), timeout=3))
    pid = next(batches)
    if libc.ptrace(seize, pid, None, None):
        pytest.skip(f"ptrace is refused: {os.strerror(ctypes.get_errno())}")
    try:
        libc.ptrace(interrupt, pid, None, None)
        os.waitpid(pid, 0)
        with pytest.raises(RuntimeError, match="timed out after 3 seconds"):
            list(batches)
        assert psutil.Process(pid).status() == psutil.STATUS_TRACING_STOP
        assert blocking.is_stopped(ProcFS(), pid) is False
    finally:
        libc.ptrace(detach, pid, None, None)
    assert set(batches) == {pid}
    assert caplog.messages == []


def test_stopped_template_does_not_block_recovery():
    batches = iter(plain(Made(9, lambda _: os.getpid())))
    worker = psutil.Process(next(batches))
    template = worker.parent()
    template.suspend()
    wait_until(lambda: template.status() == psutil.STATUS_STOPPED)
    worker.kill()
    assert len(list(batches)) == 8


def test_recovery_works_when_the_trainer_ignores_sigchld():
    previous = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        assert list(plain(Made(5, Tripwire([2]).touch))) == list(range(5))
    finally:
        signal.signal(signal.SIGCHLD, previous)


MODULE_GENERATOR = np.random.default_rng(5)


class Lazy:
    __slots__ = ("generator",)

    def __call__(self):
        if not hasattr(self, "generator"):
            self.generator = random.Random(torch.initial_seed())
        return self.generator.random()


def from_module():
    return MODULE_GENERATOR.random()


class ThroughAMethod:
    def __call__(self):
        return [self._draw() for _ in range(2)]

    def _draw(self):
        return MODULE_GENERATOR.random()


def from_another_module():
    return datasets.GENERATOR.random()


OUT_OF_SIGHT = {
    "made on first use": Lazy(),
    "module's": from_module,
    "another module's": from_another_module,
    "a method's": ThroughAMethod(),
    "bound method": random.Random(1).random,
    "the C library's": ctypes.CDLL(None).rand,
}


@pytest.mark.parametrize("draw", OUT_OF_SIGHT.values(), ids=OUT_OF_SIGHT)
def test_generators_out_of_plain_sight_are_restored_too(caplog, draw):
    def stream(tripwire):
        torch.manual_seed(0)
        return list(plain(Made(9, lambda i: [tripwire.touch(i), draw()])))

    assert stream(Tripwire([6])) == stream(Tripwire([]))
    (warning,) = caplog.messages
    assert "one earlier batch came out the same" in warning


def test_state_that_only_some_samples_use_is_not_passed_off_as_restored(caplog):
    count, tripwire = itertools.count(1), Tripwire([6])
    samples = list(plain(Made(9, lambda i: next(count) if tripwire.touch(i) % 4 == 3 else 0)))
    assert samples == [0, 0, 0, 1, 0, 0, 0, 1, 0]  # with no fault, the second 1 would be 2
    (warning,) = caplog.messages
    assert "other state, which that batch did not use, later samples may differ" in warning


@pytest.mark.parametrize("sampler", [range(30), [0, 1, 0, 1, 0, 9, 1, 20, 0]])
def test_state_that_shows_in_the_check_is_brought_up_to_date_by_a_replay(
    caplog, monkeypatch, sampler
):
    for limit in ("_QUICK_CANARY_SECONDS", "_MAX_REPLAY_SECONDS"):  # however busy the machine is
        monkeypatch.setattr(map_source, limit, math.inf)

    def epochs(tripwire):
        torch.manual_seed(0)
        count = itertools.count()
        dataset = Made(30, lambda i: [i, tripwire.touch(next(count)), random.random()])
        loader = plain(dataset, sampler=sampler, persistent_workers=True)
        return list(loader) + list(loader), loader.stats.respawns

    kills = [5, 8, len(sampler), len(sampler) + 4]
    assert epochs(Tripwire(kills)) == (epochs(Tripwire([]))[0], 4)
    assert ["batches were made again" in warning for warning in caplog.messages] == [True] * 4


@pytest.mark.parametrize(
    "limit", ["trainer.ledger._MAX_HISTORY_BYTES", "worker.map_source._MAX_REPLAY_SECONDS", ""]
)
def test_state_that_cannot_be_restored_is_owned_up_to_in_the_warning(caplog, monkeypatch, limit):
    draw = itertools.count().__next__ if limit else random.SystemRandom().random
    if limit:
        monkeypatch.setattr(f"loaderproof.loader.{limit}", 0)
    tripwire = Tripwire([6])
    samples = list(plain(Made(9, lambda i: [tripwire.touch(i), draw()])))
    assert [index for index, _ in samples] == list(range(9))
    (warning,) = caplog.messages
    assert "killed by SIGKILL in the sample at index 6" in warning
    assert "can't be shown to be the same" in warning


def test_earlier_sample_that_has_turned_fatal_does_not_block_recovery(caplog):
    killed = Tripwire([6])
    fatal = Tripwire(range(6), times=9)
    samples = Made(9, lambda i: fatal.touch(i) if killed.is_spent else killed.touch(i))
    assert list(plain(samples)) == list(range(9))
    assert "while catching up" in caplog.messages[-1]
    assert "can't be shown to be the same" in caplog.messages[-1]


def test_counters_add_up_over_epochs():
    tripwire = Tripwire([1, 3])
    loader = plain(Made(4, tripwire.touch))
    assert (loader.stats.respawns, loader.stats.wait_seconds) == (0, 0)
    list(loader)
    waited = loader.stats.wait_seconds
    tripwire.rearm()
    list(loader)
    assert loader.stats.respawns == 4
    assert loader.stats.wait_seconds > waited > 0


def test_subset_does_not_hide_the_fatal_index():
    subset = torch.utils.data.Subset(Made(9, Tripwire([7]).touch), [5, 6, 7])
    with pytest.raises(RuntimeError, match="in the sample at index 2, on its only attempt"):
        list(DataLoader(subset, 3, num_workers=1, max_retries=0))


def _count_batches():
    return len(list(plain(range(6), num_workers=2)))


def test_loader_works_in_a_daemonic_process():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(_count_batches) == 6


class SlowCanaries:
    """Batches too slow to be made again before the lost work. It notes who fetches what."""

    def __init__(self, size, kills, draw):
        self.size, self.tripwire, self.draw = size, Tripwire(kills), draw
        self.fetches = multiprocessing.SimpleQueue()

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.fetches.put(self.tripwire.touch(index))
        time.sleep(0.02)
        return index, self.draw()

    def fetched(self):
        self.fetches.put(None)
        return list(iter(self.fetches.get, None))


def test_slow_canary_waits_for_the_lost_work_and_changes_nothing(caplog):
    def stream(dataset):
        torch.manual_seed(0)
        return list(plain(dataset))

    dataset = SlowCanaries(24, [4], random.random)
    assert stream(dataset) == stream(SlowCanaries(24, [], random.random))
    fetched = dataset.fetched()
    assert fetched[:5] == [0, 1, 2, 3, 4]
    assert 1 in fetched[5:]
    (warning,) = caplog.messages
    assert "one earlier batch came out the same" in warning


@pytest.mark.parametrize("prefetch", [1, 2, 20])
def test_slow_canary_still_shows_hidden_state(caplog, prefetch):
    dataset = SlowCanaries(45, [2], itertools.count().__next__)
    assert [index for index, _ in plain(dataset, prefetch_factor=prefetch)] == list(range(45))
    (warning,) = caplog.messages
    assert "came out different" in warning


def test_canary_that_the_end_cuts_off_is_owned_up_to(caplog):
    killed = Tripwire([3])

    def make(index):
        time.sleep(0.02)
        while index < 3 and killed.is_spent:
            signal.pause()
        return killed.touch(index)

    assert list(plain(Made(4, make), shutdown_timeout=0)) == [0, 1, 2, 3]
    warning = caplog.messages[-1]
    assert "killed by SIGKILL" in warning
    assert "loading ended before" in warning


def test_slow_canary_that_has_turned_fatal_does_not_block_recovery(caplog):
    killed, fatal = Tripwire([3]), Tripwire(range(3), times=9)

    def make(index):
        time.sleep(0.02)
        return fatal.touch(index) if killed.is_spent else killed.touch(index)

    assert list(plain(Made(24, make))) == list(range(24))
    assert "a worker died while it made an earlier batch again" in caplog.messages[-1]
