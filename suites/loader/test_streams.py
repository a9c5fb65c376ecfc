"""An IterableDataset resumes exactly, or says that it can't. Never a silent repeat or gap."""

import multiprocessing
import random

import pytest
import torch

from fixtures.datasets import Tripwire
from loaderproof import DataLoader

SIZE = 20


class Counting(torch.utils.data.IterableDataset):
    def __init__(self, tripwire):
        self.tripwire = tripwire
        self.reads = multiprocessing.RawValue("i")

    def read(self, value):
        self.reads.value += 1
        return self.tripwire.touch(value)

    def __iter__(self):
        return map(self.read, range(SIZE))


class Stateful(Counting):
    position = 0

    def order(self):
        return range(SIZE)

    def __iter__(self):
        for value in self.order()[self.position :]:
            self.position += 1
            yield self.read(value)
        self.position = 0

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class StatefulIterator(Counting):
    def __iter__(self):
        class Cursor(Stateful):
            def __next__(cursor):  # noqa: N805
                if cursor.position == SIZE:
                    raise StopIteration
                cursor.position += 1
                return self.read(cursor.position - 1)

        return Cursor(None)


class ForgetsItsBuffer(Stateful):
    """As a shuffle buffer does."""

    def state_dict(self):
        return {"position": self.position + 3}


class BrokenState(Stateful):
    def state_dict(self):
        raise NotImplementedError


class Noisy(Stateful):
    def read(self, value):
        return super().read(value) + random.SystemRandom().random() / 2


class ShuffledByEntropy(Counting):
    def __iter__(self):
        order = random.SystemRandom().sample(range(SIZE), SIZE)
        return (self.read(position) * 0 + value for position, value in enumerate(order))


class CountsEpochs(Counting):
    epoch = -1

    def __iter__(self):
        self.epoch += 1
        return map(self.read, range(self.epoch * SIZE, (self.epoch + 1) * SIZE))


def values(batches):
    return [int(value) for batch in batches for value in batch]


def loader_of(dataset, **options):
    return DataLoader(dataset, 2, num_workers=1, **options)


@pytest.mark.parametrize(
    ("kind", "most_reads"),
    [
        (Stateful, SIZE + 4),
        (StatefulIterator, SIZE + 4),
        (Counting, SIZE + 16),
        (BrokenState, SIZE + 16),
        (ForgetsItsBuffer, SIZE + 18),
    ],
)
def test_stream_resumes_exactly_and_by_its_state_if_that_works(
    caplog, monkeypatch, kind, most_reads
):
    monkeypatch.setattr("loaderproof.loader.worker.stream_source._CHEAP_SNAPSHOT_SECONDS", 1000)
    loader = loader_of(dataset := kind(Tripwire([15])))
    assert values(loader) == list(range(SIZE))
    assert dataset.reads.value == most_reads
    (warning,) = caplog.messages
    assert "in sample 15 of its stream. Replacing it and redoing its work. Its stream" in warning
    assert "came out the same" in warning
    assert loader.stats.respawns == 1


def test_costly_state_is_taken_seldom_and_still_resumes_exactly(monkeypatch):
    monkeypatch.setattr("loaderproof.loader.worker.stream_source._CHEAP_SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr("loaderproof.loader.worker.stream_source._SNAPSHOT_SHARE", 1e-12)
    dataset = Stateful(Tripwire([15]))
    assert values(loader_of(dataset)) == list(range(SIZE))
    assert dataset.reads.value == SIZE + 12  # from the snapshot after the second batch


def test_state_that_cannot_be_verified_is_used_and_owned_up_to(caplog):
    assert values(loader_of(Noisy(Tripwire([15])))) == list(range(SIZE))
    assert "state_dict. That could not be verified" in caplog.messages[-1]


def test_stream_that_cannot_be_verified_is_an_error_after_all_that_was_sound():
    loader = loader_of(ShuffledByEntropy(Tripwire([15])), persistent_workers=True)
    batches = iter(loader)
    assert len(set(values(next(batches) for _ in range(7)))) == 14
    with pytest.raises(RuntimeError, match=r"SIGKILL in sample 15.*can't be resumed.*restart_str"):
        next(batches)
    assert list(batches) == []
    assert sorted(values(loader)) == list(range(SIZE))


def test_restart_is_opt_in_and_warned_of(caplog):
    seen = values(loader_of(ShuffledByEntropy(Tripwire([15])), restart_streams=True))
    assert sorted(seen[14:]) == list(range(SIZE))
    assert "Samples may repeat" in caplog.messages[-1]


@pytest.mark.parametrize("fatal", [2 * SIZE, 2 * SIZE + 9], ids=["at its start", "in its middle"])
def test_persistent_dataset_that_counts_epochs_resumes_in_the_right_one(fatal):
    loader = loader_of(CountsEpochs(tripwire := Tripwire([fatal])), persistent_workers=True)
    assert [value for _ in range(4) for value in values(loader)] == list(range(4 * SIZE))
    assert tripwire.is_spent


def test_death_during_the_replay_is_survived():
    late, early = Tripwire([15]), Tripwire([3], times=2)

    class Twice(Counting):
        def read(self, value):
            return early.touch(value) if late.is_spent else late.touch(value)

    assert values(loader_of(Twice(None))) == list(range(SIZE))
    assert early.is_spent


def test_sample_that_always_kills_ends_its_stream_with_an_error():
    batches = iter(loader_of(Counting(Tripwire([3], times=9))))
    next(batches)
    with pytest.raises(RuntimeError, match="in sample 3 of its stream, on each of 4 attempts"):
        next(batches)
    assert list(batches) == []


def test_out_of_order_streams_pass_a_slow_one():
    gate = multiprocessing.Event()

    class Gated(torch.utils.data.IterableDataset):
        def __iter__(self):
            worker = torch.utils.data.get_worker_info().id
            return (worker for _ in range(5) if worker or gate.wait())

    batches = iter(DataLoader(Gated(), None, num_workers=2, in_order=False))
    assert [next(batches) for _ in range(5)] == [1] * 5
    gate.set()
    assert list(batches) == [0] * 5
