"""Workers run ahead of a straggler, but only where nobody can tell from the stream."""

import itertools
import multiprocessing
import random

import numpy as np
import pytest
import torch
from torch.utils import data

import loaderproof
from fixtures.checks import assert_same, wait_until
from fixtures.datasets import Made
from loaderproof import DataLoader, StatefulDataLoader
from loaderproof.loader.trainer import lead

SIZE, SLOW = 200, 8


class Straggling:
    """One batch is held until the other worker has made ``awaited`` batches."""

    def __init__(self, folder, awaited, payload=1):
        self.folder, self.awaited, self.payload, self.calls = folder, awaited, payload, 0

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        self.calls += 1
        if data.get_worker_info().id == 1:
            if self.awaited in (self.calls, self.calls - 12):
                (self.folder / str(self.calls)).touch()
        elif self.calls == SLOW and self.awaited:
            wait_until((self.folder / str(self.awaited)).exists)
        return index, random.random(), torch.zeros(self.payload)


@pytest.fixture
def always_quick(monkeypatch):
    """Then a loader runs ahead from its first batch on, wherever it may."""
    monkeypatch.setattr(lead, "_BATCHES_PER_LOOK", 1)
    monkeypatch.setattr(lead, "_QUICK_SECONDS", 1e9)


def most_in_hand(loader):
    batches = iter(loader)
    return max(batches._tasks_outstanding for _ in itertools.islice(batches, 20))


@pytest.mark.parametrize("own_generator", [False, True])
def test_others_run_ahead_of_a_straggler_and_the_stream_is_torchs(tmp_path, own_generator):
    def epochs(kind, awaited):
        (folder := tmp_path / str(awaited)).mkdir()
        generator = torch.manual_seed(0) if own_generator else torch.manual_seed(0) and None
        dataset = Straggling(folder, awaited)
        loader = kind(dataset, shuffle=True, num_workers=2, generator=generator)
        return [
            [(batch, torch.rand(1)) for batch in itertools.islice(loader, most)]
            for most in (SIZE - 10, None)
        ]

    assert_same(epochs(DataLoader, SLOW + 50), epochs(data.DataLoader, 0))


@pytest.mark.parametrize(("payload", "most"), [(1, 2 * 64), (1 << 16, 4 + 8)])
def test_lead_is_bounded_in_batches_and_bytes(tmp_path, monkeypatch, payload, most):
    monkeypatch.setattr(lead, "_MAX_BYTES", 8 * (4 << 16) + (1 << 17))
    with DataLoader(Straggling(tmp_path, SLOW + most // 2 - 1, payload), num_workers=2) as loader:
        assert most_in_hand(loader) == most
    assert len(list(tmp_path.iterdir())) == 1  # after the break it did not go on much further


class Own(data.SequentialSampler):
    pass


def holding(value):
    return Made(SIZE, lambda index: index + 0 * id(value))


def test_it_runs_ahead_under_install(always_quick):
    loaderproof.install()
    try:
        assert most_in_hand(data.DataLoader(holding(np.zeros(4)), num_workers=1)) > 2
        assert most_in_hand(data.DataLoader(range(SIZE), num_workers=1, prefetch_factor=2)) == 2
    finally:
        loaderproof.uninstall()


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"prefetch_factor": 2},
        lambda: {"persistent_workers": True},
        lambda: {"in_order": False},
        lambda: {"sampler": Own(range(SIZE))},
        lambda: {"sampler": data.RandomSampler(range(SIZE), True, generator=torch.Generator())},
        lambda: {"dataset": holding(multiprocessing.Value("i"))},
        lambda: {"dataset": holding(multiprocessing.RawValue("i"))},
        lambda: {"dataset": holding(torch.zeros(1).share_memory_())},
        lambda: {"dataset": holding(torch.zeros(4).share_memory_().numpy()[1:])},
    ],
)
def test_where_it_could_be_seen_it_keeps_torchs_window(always_quick, make):
    with DataLoader(**{"dataset": range(SIZE), "num_workers": 1, **make()}) as loader:
        assert most_in_hand(loader) == 2


def test_batch_size_that_changes_in_mid_epoch_is_warned_of(always_quick, caplog):
    loader, seen = DataLoader(range(SIZE), batch_size=2, num_workers=1), []
    for batch in loader:
        loader.batch_sampler.batch_size = 3
        seen += batch.tolist()
    assert seen == list(range(SIZE))
    assert "batches later than under torch" in caplog.text


def test_state_and_recovery_hold_while_it_runs_ahead(always_quick):
    def loader(seed):
        torch.manual_seed(seed)
        dataset = Made(SIZE, lambda index: (index, random.random()))
        return StatefulDataLoader(dataset, 2, shuffle=True, num_workers=2)

    whole = list(loader(0))
    batches = iter(first := loader(0))
    begun = list(itertools.islice(batches, 9))
    assert batches._tasks_outstanding > 4
    state, trainer = first.state_dict(), torch.get_rng_state()
    batches._workers[0].kill()
    assert_same([*begun, *batches], whole)
    second = loader(1)
    torch.set_rng_state(trainer)
    second.load_state_dict(state)
    assert_same([*begun, *second], whole)


def test_wait_that_fresh_memory_could_explain_is_no_straggler(tmp_path, monkeypatch):
    monkeypatch.setattr(lead, "_FRESH_BYTES_A_SECOND", 1e-3)
    ask, counts = lead.Lead.orders_while_held_up, []

    def ask_and_release(self, seconds):
        ledger = self._ledger
        is_idle = ledger.issued_in_epoch > 2 * SLOW and not ledger.lanes[1].owed
        counts.append(ask(self, 1000))
        if is_idle:
            (tmp_path / str(SIZE)).touch()
        return counts[-1]

    monkeypatch.setattr(lead.Lead, "orders_while_held_up", ask_and_release)
    with DataLoader(Straggling(tmp_path, SIZE), num_workers=2) as loader:
        assert most_in_hand(loader) == 4
    assert set(counts) == {0}
