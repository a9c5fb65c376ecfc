"""spawn and forkserver. Most tests take forkserver, whose workers need not import torch."""

import multiprocessing
import os
import pickle
import signal

import pytest
import torch

from fixtures.checks import assert_same, run_python
from fixtures.datasets import Augmented, Dealt, Made, Tripwire
from fixtures.spawnable import Shared, Unloadable, count_batches, missing_settings, served
from loaderproof import DataLoader


@pytest.mark.parametrize(
    ("method", "iterable"), [("spawn", False), ("forkserver", False), ("forkserver", True)]
)
def test_stream_is_the_same_as_torchs_despite_a_kill(method, iterable):
    def stream(cls, tripwire, **options):
        torch.manual_seed(0)
        dataset = Dealt(Augmented(12, tripwire)) if iterable else Augmented(12, tripwire)
        loader = cls(dataset, 2, num_workers=2, persistent_workers=True, **options)
        return list(loader) + list(loader)

    ours = stream(DataLoader, tripwire := Tripwire([9]), multiprocessing_context=method)
    assert_same(ours, stream(torch.utils.data.DataLoader, None))
    assert tripwire.is_spent


def test_replacement_gets_the_dataset_as_it_was_and_what_was_shared_stays_shared():
    dataset = Shared(Tripwire([5]))
    batches = iter(served(dataset))
    dataset.name = "changed"
    assert list(batches) == ["original"] * 8
    assert dataset.tripwire.is_spent
    assert dataset.seen.tolist() == [1] * 8
    assert dataset.calls.value >= 8


def test_dataset_that_cannot_be_pickled_raises_at_once():
    with pytest.raises((AttributeError, pickle.PicklingError), match="lambda"):
        iter(served(Made(3, lambda i: i)))


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        ((missing_settings, ()), ImportError, "only in the trainer"),
        ((os._exit, (7,)), RuntimeError, "status 7 while starting"),
        ((signal.raise_signal, (signal.SIGKILL,)), RuntimeError, "SIGKILL while starting"),
    ],
)
def test_worker_that_cannot_load_a_large_dataset_is_an_error(call, kind, text):
    with pytest.raises(kind, match=text):
        list(served([Unloadable(call), bytes(2_000_000)]))


def test_worker_that_dies_before_it_reads_the_dataset_is_an_error(tmp_path):
    (tmp_path / "train.py").write_text("""
if __name__ != "__main__":
    raise SystemExit(5)
from loaderproof import DataLoader
list(DataLoader([bytes(2_000_000)], num_workers=1, multiprocessing_context="spawn"))
""")
    assert "exited with status 5 while starting" in run_python(tmp_path / "train.py").stderr


def test_loader_works_in_a_daemonic_process():
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        assert pool.apply(count_batches, ("spawn",)) == 6
