"""``retry_on`` with map-style datasets: the batches are those that sound storage gives."""

import random
import re
import signal
import tarfile
import types

import numpy as np
import pytest
import torch

from fixtures.checks import PATIENCE, assert_same, wait_until
from fixtures.datasets import Augmented, Made, Tripwire
from fixtures.flaky_storage import Outage, Together, trained_on
from loaderproof import DataLoader, StatefulDataLoader
from loaderproof.loader.worker import tries

pytestmark = pytest.mark.usefixtures("short_waits")
either_way = pytest.mark.parametrize("workers", [0, 1])
FOR_GOOD = 10**6


class InBulk(Augmented):
    def __getitems__(self, indices):
        return [self[indices.pop()] for _ in range(len(indices))]


class Counting(Made):
    count = 0

    def __getitem__(self, index):
        self.count += 1
        return self.make(index), self.count


class CountingWithHooks(Counting):
    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class Lazy(Made):
    generator = None

    def __getitem__(self, index):
        self.generator = self.generator or random.Random(1)
        return self.generator.random(), self.make(index)


@pytest.mark.parametrize("kind", [Augmented, InBulk])
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 3},
        {"batch_size": None},
        {"batch_size": 3, "replace_bad_samples": 1},
        {"batch_size": 3, "num_workers": 2, "persistent_workers": True},
    ],
    ids=str,
)
def test_bursts_change_no_batch_and_no_draw_of_the_trainers(kind, options, caplog):
    outage = Together(Outage(range(0, 24, 4), times=3), Outage([13], spared=1))
    loader = DataLoader(kind(24, outage), shuffle=True, retry_on=(OSError,), **options)
    if kind is InBulk:  # where the tries are the whole batch's
        loader.max_retries = 10
    options = {name: value for name, value in options.items() if name != "replace_bad_samples"}
    sound = torch.utils.data.DataLoader(kind(24), shuffle=True, **options)
    assert_same(trained_on(loader, epochs=2), trained_on(sound, epochs=2))
    assert outage.is_spent
    assert (loader.stats.retries, loader.stats.respawns) == (19, 0)
    assert caplog.text.count("raised OSError: [Errno 116] Stale file handle") == 19
    assert "but the data may differ" not in caplog.text


def test_retries_go_together_with_deaths_and_resuming():
    def make(tripwire=None):
        options = {"generator": torch.Generator().manual_seed(0), "retry_on": OSError}
        return StatefulDataLoader(Augmented(24, tripwire), 2, num_workers=2, **options)

    # The reads that a replacement makes again, to check itself, fail too.
    faults = Together(Tripwire([9, 21]), Outage(range(24), spared=1), Outage([5, 17], times=2))
    first, second = make(faults), make(faults)
    batches = [batch for _, batch in zip(range(6), first, strict=False)]
    second.load_state_dict(first.state_dict())
    first.close()
    assert_same([*batches, *second], list(make()))
    assert first.stats.retries > 2
    assert first.stats.respawns + second.stats.respawns >= 1


@either_way
def test_error_that_stays_arrives_with_its_sample_and_count(workers):
    dataset = Made(6, Outage([3], FOR_GOOD).touch)
    loader = DataLoader(dataset, 2, num_workers=workers, retry_on="OSError")
    batches = iter(loader)
    assert next(batches).tolist() == [0, 1]
    with pytest.raises(OSError, match=r"3\.jpg") as caught:
        next(batches)
    error = caught.value
    assert (error.sample_index, error.sample_tries, loader.stats.retries) == (3, 4, 3)
    assert error.__notes__ == ["The DataLoader gave up after 4 tries, in the sample at index 3."]
    assert [batch.tolist() for batch in batches] == [[4, 5]]


@either_way
@pytest.mark.parametrize("kind", [Augmented, InBulk])
def test_sample_that_stays_bad_gets_the_substitute_that_it_gets_without_retries(workers, kind):
    def run(passing, **options):
        dataset = kind(8, Together(Outage([5], FOR_GOOD), Outage(passing, spared=1)))
        loader = DataLoader(dataset, 2, num_workers=workers, replace_bad_samples=1, **options)
        return [b["index"].tolist() for b in loader], loader.stats.replaced_samples

    assert run({*range(8)} - {5}, retry_on=OSError) == run(())


@pytest.mark.parametrize("retry_on", [(), (tarfile.ReadError, "json.JSONDecodeError")], ids=len)
def test_other_errors_are_not_retried(retry_on):
    loader = DataLoader(Made(4, Outage([3]).touch), retry_on=retry_on)
    with pytest.raises(OSError, match="Stale"):
        list(loader)
    assert loader.stats.retries == 0


def test_stop_iteration_is_never_retried():
    loader = DataLoader(Made(4, lambda index: next(iter(range(3 - index)))), retry_on=Exception)
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(loader)
    assert loader.stats.retries == 0


@either_way
def test_collate_function_is_tried_again_on_fresh_samples(workers):
    def run(outage):
        def collate(samples):
            draws = [sample.pop("draws") + torch.rand(1) for sample in samples]
            return outage.touch(samples[0]["index"]), draws

        options = {"num_workers": workers, "collate_fn": collate, "retry_on": OSError}
        return trained_on(DataLoader(Augmented(6), 2, **options))

    assert_same(run(outage := Outage([0, 4], times=2)), run(Outage([])))
    assert outage.is_spent


def test_worker_init_fn_is_tried_again_in_a_new_process():
    def make(times):
        touch = Outage([0], times).touch
        return DataLoader(range(2), None, num_workers=1, worker_init_fn=touch, retry_on=OSError)

    loader = make(3)
    assert (list(loader), loader.stats.retries) == ([0, 1], 3)
    with pytest.raises(OSError, match="Stale") as caught:
        list(make(4))
    assert caught.value.sample_tries == 4


@either_way
@pytest.mark.parametrize(
    ("kind", "index", "doubt"),
    [
        (Counting, 5, "changes its 'count' as it loads"),
        (CountingWithHooks, 5, None),
        (Lazy, 0, "has made a random generator"),
        (Lazy, 1, None),
        (Lazy, 5, None),
    ],
)
def test_data_is_the_same_or_a_warning_says_why_not(workers, kind, index, doubt, caplog):
    loader = DataLoader(kind(6, Outage([index]).touch), 2, num_workers=workers, retry_on=OSError)
    batches = list(loader)
    doubts = re.findall("but the data may differ.*", caplog.text)
    if doubt:
        assert doubt in doubts[0]
    else:
        assert_same(batches, list(DataLoader(kind(6, int), 2)))
        assert not doubts


def test_hidden_state_shows_when_earlier_samples_are_made_again(caplog):
    counter, outage = iter(range(99)), Outage([5])
    dataset = Made(6, lambda index: (outage.touch(index), next(counter), np.random.rand()))
    assert len(list(DataLoader(dataset, 2, retry_on=OSError))) == 3
    assert "earlier samples of the batch came out different" in caplog.text


def test_no_sample_is_fetched_twice_if_nothing_was_drawn():
    fetched, outage = [], Outage([7], times=2)
    list(DataLoader(Made(8, lambda i: fetched.append(outage.touch(i)) or i), 4, retry_on=OSError))
    assert fetched == list(range(8))


def test_waits_grow_vary_and_are_bounded(monkeypatch):
    waits = []
    monkeypatch.setattr(tries, "_FIRST_WAIT_SECONDS", 1)
    monkeypatch.setattr(tries.Tries, "_pause", lambda _, seconds: waits.append(seconds))
    list(DataLoader(Made(1, Outage([0], 40).touch), retry_on=OSError, max_retries=40))
    longest = [min(2**count, 30) for count in range(40)]
    assert all(most / 2 <= wait <= most for wait, most in zip(waits, longest, strict=True))
    assert len(set(waits)) == 40


def test_wait_is_no_stall_and_does_not_put_off_closing(monkeypatch, caplog):
    monkeypatch.setattr(tries, "_FIRST_WAIT_SECONDS", 10 * PATIENCE)
    monkeypatch.setattr(tries, "_LONGEST_WAIT_SECONDS", 10 * PATIENCE)
    options = {"stall_timeout": 0.5, "timeout": 1.5, "shutdown_timeout": 10 * PATIENCE}
    dataset = Made(2, Outage([0]).touch)
    with DataLoader(dataset, num_workers=1, retry_on=OSError, **options) as loader:
        worker = (batches := iter(loader))._engine.pool.workers[0]
        wait_until(lambda: worker.pauses)
        with pytest.raises(RuntimeError, match="timed out"):
            next(batches)
    assert worker.child.exitcode == 0
    (message,) = caplog.messages
    assert "Trying again" in message


def test_ctrl_c_ends_a_wait_in_the_trainer(monkeypatch):
    clock = types.SimpleNamespace(monotonic=int, sleep=lambda _: signal.raise_signal(signal.SIGINT))
    monkeypatch.setattr(tries, "time", clock)
    with pytest.raises(KeyboardInterrupt):
        list(DataLoader(Made(2, Outage([0]).touch), retry_on=OSError))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"retry_on": OSError()}, "subclasses of Exception"),
        ({"retry_on": None}, "subclasses of Exception"),
        ({"retry_on": (OSError, KeyboardInterrupt)}, "subclasses of Exception"),
        ({"retry_on": StopIteration}, "ends the data"),
        ({"retry_on": "fixtures.datasets.Nothing"}, "can't be found"),
        ({"retry_on": "fixtures.datasets.Made"}, "subclasses of Exception"),
        ({"retry_on": OSError, "max_retries": 0}, "needs max_retries above 0"),
    ],
)
def test_bad_choice_is_explained(options, complaint):
    with pytest.raises(ValueError, match=f"retry_on .*{complaint}"):
        DataLoader(range(2), **options)
