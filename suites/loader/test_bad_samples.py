"""``replace_bad_samples``."""

import signal

import pytest
import torch

from fixtures.datasets import Made, Tripwire
from loaderproof import DataLoader


def spoilt(*bad):
    def read(index):
        if index in bad:
            raise OSError(f"{index}.jpg is cut short")
        return index

    return read


class InBulk(Made):
    def __getitems__(self, indices):
        return list(map(self.make, indices))


def rows(loader):
    return [torch.as_tensor(batch).reshape(-1).tolist() for batch in loader]


@pytest.mark.parametrize("kind", [Made, InBulk])
@pytest.mark.parametrize("batch_size", [None, 4])
def test_substitutes_are_the_same_however_the_samples_are_loaded(caplog, kind, batch_size):
    def epoch(workers, kills=()):
        tripwire = Tripwire(kills)
        dataset = kind(10, lambda i: spoilt(2, 3, 9)(tripwire.touch(i)))
        loader = DataLoader(dataset, batch_size, num_workers=workers, replace_bad_samples=3)
        return rows(loader), loader.stats.replaced_samples

    batches, record = epoch(0)
    assert "index 2 raised OSError: 2.jpg is cut short" in caplog.messages[0]
    assert [bad for bad, _ in record] == [2, 3, 9]
    assert {other for _, other in record}.isdisjoint({2, 3, 9})
    whole = rows(DataLoader(range(10), batch_size))
    assert batches == [[dict(record).get(index, index) for index in row] for row in whole]
    assert epoch(2) == epoch(1, kills=[4, 8]) == (batches, record)


@pytest.mark.parametrize("workers", [0, 2])
def test_cap_counts_different_samples_and_not_epochs(caplog, workers):
    loader = DataLoader(Made(8, spoilt(1)), 2, num_workers=workers, replace_bad_samples=1)
    assert rows(loader) == rows(loader)
    assert (len(caplog.messages), len(loader.stats.replaced_samples)) == (1, 2)
    loader.dataset.make = spoilt(1, 6)
    with pytest.raises(RuntimeError, match=r"replace_bad_samples=1 .* index 6, raised OSError"):
        rows(loader)
    assert len(loader.stats.replaced_samples) == 3


@pytest.mark.parametrize("batch_size", [1, 3])
def test_substitute_never_strays_from_the_samplers_split(batch_size):
    split, dataset = [500, 7, 900, 3, 41, 12], Made(1000, spoilt(7, 12))
    loader = DataLoader(dataset, batch_size, sampler=split, num_workers=2, replace_bad_samples=2)
    seen = [index for row in rows(loader) for index in row]
    assert len(seen) == len(split)
    assert set(seen) == {500, 900, 3, 41}


@pytest.mark.parametrize("kind", [Made, InBulk])
def test_sample_that_keeps_crashing_its_worker_is_replaced(kind):
    dataset = kind(8, Tripwire([5, 6], times=99, number=signal.SIGKILL).touch)
    loader = DataLoader(dataset, 4, num_workers=1, replace_bad_samples=2, max_retries=1)
    batches, record = rows(loader), dict(loader.stats.replaced_samples)
    assert batches == [[0, 1, 2, 3], [4, record[5], record[6], 7]]


def test_batch_with_a_substitute_is_still_padded_as_a_whole():
    class Padding(Made):
        def __getitems__(self, indices):
            return [torch.full([1 + max(indices)], self.make(index)) for index in indices]

    (batch,) = DataLoader(Padding(4, spoilt(1)), 4, replace_bad_samples=1)
    assert batch.shape == (4, 4)


def test_dataset_that_is_all_bad_raises_its_own_error():
    with pytest.raises(OSError, match=r"0\.jpg is cut short"):
        rows(DataLoader(Made(50, spoilt(*range(50))), num_workers=1, replace_bad_samples=99))


def test_dataset_that_always_crashes_is_given_up():
    dataset = Made(50, Tripwire(range(50), times=99).touch)
    with pytest.raises(RuntimeError, match="killed by SIGKILL in the sample at index 0"):
        rows(DataLoader(dataset, num_workers=1, replace_bad_samples=99, max_retries=0))
