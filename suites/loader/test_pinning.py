"""pin_memory=True pins ahead of the trainer, and changes nothing else."""

import queue
import sys
import threading

import pytest

from fixtures import accelerator
from fixtures.checks import PATIENCE, wait_until
from fixtures.datasets import Made, Tripwire, large
from loaderproof import DataLoader
from loaderproof.loader.trainer import pinning


@pytest.fixture(autouse=True)
def _accelerator(monkeypatch):
    accelerator.pretend(monkeypatch.setattr)
    before = threading.enumerate()
    yield
    assert threading.enumerate() == before


class Custom:
    on_pin = None

    def __init__(self, samples):
        (self.index,) = samples

    def pin_memory(self):
        Custom.on_pin(self.index)
        return self.index


def customs(monkeypatch, on_pin, dataset=range(8), **options):
    monkeypatch.setattr(Custom, "on_pin", on_pin)
    return DataLoader(dataset, collate_fn=Custom, pin_memory=True, num_workers=2, **options)


@pytest.mark.parametrize("workers", [0, 1])
def test_tensors_are_pinned_wherever_they_are(workers):
    samples = Made(4, lambda i: {"large": large(i), "small": [i]})
    batches = list(DataLoader(samples, 2, num_workers=workers, pin_memory=True))
    assert [(b["large"].is_pinned(), b["small"][0].is_pinned()) for b in batches] == [(1, 1)] * 2
    assert [b["large"][:, -1].tolist() for b in batches] == [[0, 1], [2, 3]]


def test_every_prefetched_batch_is_pinned_during_the_step(monkeypatch):
    pinned = queue.SimpleQueue()
    with customs(monkeypatch, pinned.put, persistent_workers=True) as loader:
        for _ in range(2):
            batches = iter(loader)
            assert {pinned.get(timeout=PATIENCE) for _ in range(4)} == {0, 1, 2, 3}
            for step in range(4):
                assert next(batches) == step
                assert pinned.get(timeout=PATIENCE) == step + 4
            assert list(batches) == [4, 5, 6, 7]
            assert pinned.empty()


def test_trainer_waits_for_a_batch_that_is_being_pinned(monkeypatch):
    begun, calls = threading.Event(), []

    def is_trainer_at_the_batch():
        frame = sys._current_frames()[threading.main_thread().ident]
        return frame.f_code is pinning.Pinnable.open.__code__

    def on_pin(index):
        calls.append(index)
        if calls == [0]:
            begun.set()
            wait_until(lambda: is_trainer_at_the_batch() or len(calls) > 1)

    batches = iter(customs(monkeypatch, on_pin, range(1)))
    assert begun.wait(PATIENCE)
    assert list(batches) == calls == [0]


def test_error_in_pinning_takes_the_place_of_its_batch(monkeypatch):
    batches = iter(customs(monkeypatch, lambda index: 1 / (index - 1), range(3)))
    assert next(batches) == 0
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert list(batches) == [2]


@pytest.mark.parametrize("in_order", [True, False])
def test_deaths_are_recovered_whichever_thread_hears_of_them(monkeypatch, caplog, in_order):
    tripwire = Tripwire(range(1, 40, 3))
    seen = list(customs(monkeypatch, int, Made(40, tripwire.touch), in_order=in_order))
    assert (seen if in_order else sorted(seen)) == list(range(40))
    assert len(caplog.messages) == 13


def test_end_of_the_epoch_does_not_wait_for_a_thread_that_waits_for_it(monkeypatch):
    monkeypatch.setattr("loaderproof.loader.trainer.pinning.EXIT_SECONDS", 10 * PATIENCE)
    for _ in range(5):
        assert list(customs(monkeypatch, int)) == list(range(8))


def test_dropping_the_iterator_ends_the_thread(monkeypatch):
    batches = iter(customs(monkeypatch, int))
    assert "loaderproof-pin" in [thread.name for thread in threading.enumerate()]
    del batches
