"""``retry_on`` with streams, whose generators die with the error."""

import gc
import itertools
import math
import os
import random
import threading

import pytest
import torch
from torch.utils.data import IterableDataset, get_worker_info

from fixtures.checks import assert_same
from fixtures.datasets import Augmented, Tripwire
from fixtures.flaky_storage import Outage, Together, trained_on
from loaderproof import DataLoader, StatefulDataLoader
from loaderproof.loader.saving import journal, track
from loaderproof.loader.worker import tries

pytestmark = pytest.mark.usefixtures("short_waits")
either_way = pytest.mark.parametrize("workers", [0, 1])
FOR_GOOD = 10**6


class Stream(IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return self.make()


def numbers(tripwire, size=8):
    return Stream(lambda: (tripwire.touch(index) for index in range(size)))


class Shuffling(IterableDataset):
    """Counts its epochs, shuffles its own list, and draws from every kind of generator."""

    def __init__(self, tripwire=None):
        self.samples, self.order, self.epoch = Augmented(12, tripwire), list(range(12)), 0

    def __iter__(self):
        me, self.epoch = get_worker_info(), self.epoch + 1
        random.shuffle(self.order)
        for index in self.order:
            if not me or index % me.num_workers == me.id:
                yield self.samples[index] | {"epoch": self.epoch}


class Seeking(IterableDataset):
    """Its loaded start stays, as in many a user's dataset."""

    def __init__(self, tripwire):
        self.tripwire, self.start, self.position = tripwire, 0, 0

    def __iter__(self):
        for index in range(self.start, 8):
            self.position = index + 1
            yield self.tripwire.touch(index)

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.start = self.position = state["position"]


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 2},
        {"batch_size": None},
        {"batch_size": 2, "num_workers": 2, "persistent_workers": True},
    ],
    ids=str,
)
def test_bursts_change_no_batch_and_no_draw_of_the_trainers(kind, options):
    outage = Together(Outage([3], times=3), Outage([4], spared=1))
    loader = kind(Shuffling(outage), retry_on=OSError, max_retries=4, **options)
    sound = torch.utils.data.DataLoader(Shuffling(), **options)
    assert_same(trained_on(loader, epochs=3), trained_on(sound, epochs=3))
    assert outage.is_spent
    assert (loader.stats.retries, loader.stats.respawns) == (4, 0)


@pytest.mark.parametrize("index", range(12))
def test_failure_at_any_sample_of_any_epoch_changes_nothing_in_the_trainer(index):
    sound = trained_on(torch.utils.data.DataLoader(Shuffling(), 5), epochs=2)
    for spared in (0, 1):
        loader = DataLoader(Shuffling(Outage([index], 3, spared)), 5, retry_on=OSError)
        assert_same(trained_on(loader, epochs=2), sound)
        assert loader.stats.retries == 3


@either_way
def test_state_dict_spares_the_replay_and_does_not_shorten_the_next_epoch(workers, caplog):
    dataset = Seeking(Together(Outage([6], times=2), first := Outage([0], spared=1)))
    loader = DataLoader(dataset, None, num_workers=workers, retry_on=OSError)
    assert list(loader) == list(range(8))
    assert not first.is_spent
    assert "resumed from the dataset's state_dict" in caplog.text
    assert list(loader) == list(range(8))


@pytest.mark.parametrize("index", [2, 3, 4, 5])
def test_loading_a_state_keeps_the_trainers_spare_gaussian_as_it_was(index, monkeypatch):
    monkeypatch.setattr(track, "_MARKS_SHARE", math.inf)  # a mark at every step
    loader = DataLoader(Seeking(Outage([index])), retry_on=OSError)
    assert_same(trained_on(loader), trained_on(DataLoader(Seeking(Outage([])))))


@either_way
def test_error_in_iter_itself_is_retried(workers):
    outage = Outage([0], times=3)
    dataset = Stream(lambda: iter(range(outage.touch(0), 3)))
    assert list(DataLoader(dataset, None, num_workers=workers, retry_on=OSError)) == [0, 1, 2]


@either_way
@pytest.mark.parametrize("also_in_replay", [False, True])
def test_error_that_stays_arrives_with_its_count(workers, also_in_replay):
    outage = Together(Outage([5], FOR_GOOD), Outage([1] * also_in_replay, FOR_GOOD, spared=1))
    batches = iter(DataLoader(numbers(outage), 2, num_workers=workers, retry_on=OSError))
    assert [next(batches).tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    with pytest.raises(OSError, match="1.jpg" if also_in_replay else "5.jpg") as caught:
        next(batches)
    assert caught.value.sample_tries == 4
    assert list(batches) == []


@either_way
def test_iterator_that_outlives_its_errors_skips_only_the_sample_that_stays_bad(workers):
    outage = Together(Outage([1], FOR_GOOD), Outage([3]))
    dataset = Stream(lambda: map(outage.touch, range(5)))
    batches = iter(DataLoader(dataset, None, num_workers=workers, retry_on=OSError, max_retries=1))
    assert next(batches) == 0
    with pytest.raises(OSError, match=r"1\.jpg"):
        next(batches)
    assert list(batches) == [2, 3, 4]


@either_way
@pytest.mark.parametrize("restarts", [False, True])
def test_stream_that_differs_is_an_error_unless_it_may_restart(workers, restarts, caplog):
    outage = Outage([2])
    dataset = Stream(lambda: ((outage.touch(i), os.urandom(8)) for i in range(4)))
    options = {"num_workers": workers, "retry_on": OSError, "restart_streams": restarts}
    loader = DataLoader(dataset, None, **options)
    if restarts:
        assert [index for index, _ in loader] == [0, 1, 0, 1, 2, 3]
        assert "Samples may repeat" in caplog.text
    else:
        with pytest.raises(RuntimeError, match=r"OSError.*2\.jpg.* differed from what had been"):
            list(loader)


def test_failures_in_ever_new_places_come_to_an_end():
    places = itertools.count(99, -1)

    def shrinking():
        yield from range(next(places))
        raise OSError("gone")

    with pytest.raises(OSError, match="gone") as caught:
        list(DataLoader(Stream(shrinking), None, retry_on=OSError))
    assert caught.value.sample_tries == 17


@pytest.mark.parametrize("index", [0, 3])
@pytest.mark.parametrize("is_attribute", [False, True])
def test_stream_that_can_be_read_only_once_is_never_cut_short_in_silence(index, is_attribute):
    once = iter(numbers(Outage([index])))
    dataset = Stream(lambda: once)
    dataset.held = once if is_attribute else None
    with pytest.raises(RuntimeError, match="can't be tried again"):
        list(DataLoader(dataset, 2, retry_on=OSError))


def test_batches_that_cannot_be_compared_are_not_trusted():
    outage = Outage([1])
    dataset = Stream(lambda: ([outage.touch(i), threading.Lock()] for i in range(2)))
    with pytest.raises(RuntimeError, match="can't be pickled"):
        list(DataLoader(dataset, None, retry_on=OSError))


def test_draws_that_the_journal_has_dropped_make_an_error(monkeypatch):
    monkeypatch.setattr(journal, "_MAX_BYTES", 0)
    with pytest.raises(RuntimeError, match="differed"):
        trained_on(DataLoader(Shuffling(Outage(range(12), spared=1)), retry_on=OSError), epochs=2)


def test_what_the_trainer_has_set_on_the_dataset_outlasts_a_retry():
    dataset = numbers(Outage([5]))
    dataset.level = 0
    for index in DataLoader(dataset, None, retry_on=OSError):
        assert dataset.level == index
        dataset.level += 1
    assert dataset.level == 8


def test_epoch_goes_on_whole_after_a_ctrl_c_in_a_wait(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(tries.Tries, "_pause", interrupt)
    batches = iter(DataLoader(numbers(Outage([1]), 3), None, retry_on=OSError))
    assert next(batches) == 0
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert list(batches) == [1, 2]


def test_generator_is_closed_as_soon_as_its_loop_is_left():
    closed = []

    def make():
        try:
            yield from range(3)
        finally:
            closed.append(True)

    gc.disable()
    try:
        next(iter(loader := DataLoader(Stream(make), retry_on=OSError)))
        assert (closed, loader.stats.retries) == ([True], 0)
    finally:
        gc.enable()


def test_retries_go_together_with_deaths():
    faults = Together(Outage([5], times=2), Tripwire([5]), Outage([1], spared=2))
    loader = DataLoader(numbers(faults), None, num_workers=1, retry_on=OSError)
    assert list(loader) == list(range(8))
    assert (loader.stats.retries, loader.stats.respawns) == (3, 1)


@either_way
@pytest.mark.parametrize("make", [numbers, Seeking])
def test_saved_stream_resumes_through_failures_before_and_after_its_place(workers, make):
    def loader(outage):
        return StatefulDataLoader(make(outage), None, num_workers=workers, retry_on=OSError)

    first, second = loader(Outage([2])), loader(Outage([3, 4, 6]))
    assert list(itertools.islice(first, 4)) == [0, 1, 2, 3]
    second.load_state_dict(first.state_dict())
    first.close()
    assert list(second) == [4, 5, 6, 7]
    assert second.stats.retries >= 2


@pytest.mark.parametrize("sample", [298, 299])
def test_failure_while_resuming_is_an_error_without_retries(sample):
    first, second = (StatefulDataLoader(numbers(Outage(bad), 400), None) for bad in ([], [sample]))
    assert len(list(itertools.islice(first, 300))) == 300
    second.load_state_dict(first.state_dict())
    with pytest.raises((RuntimeError, ValueError), match="gave something else"):
        list(second)
