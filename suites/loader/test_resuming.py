"""A resumed StatefulDataLoader against the unbroken run."""

import itertools
import pickle
import random

import pytest
import torch
from torch.utils import data

from fixtures import datasets, resumable
from fixtures.checks import ROOT, assert_same, run_python
from fixtures.resumable import LENGTH, Case, seen, through_a_file, train
from loaderproof import StatefulDataLoader


def choose_cut(choose, steps):
    """Most go wrong at the start, and on either side of an epoch's end."""
    edge = next((i for i, (step, _) in enumerate(steps) if step == "end"), 1)
    cut = choose.choice(
        [0, 1, 2, edge - 1, edge, edge + 1, *choose.choices(range(len(steps)), k=4)]
    )
    return min(cut, len(steps) - 1)


def complaints(caplog):
    return [message for message in caplog.messages if "which can be slow" not in message]


def take(loader, count):
    return list(itertools.islice(loader, count))


def saved_after(count, loader):
    take(loader, count)
    return through_a_file(loader.state_dict())


def resumed(loader, state):
    loader.load_state_dict(state)
    return loader


@pytest.mark.parametrize("seed", range(20))
def test_resumed_run_is_the_unbroken_one(seed, caplog):
    choose = random.Random(seed)
    case = resumable.draw_case(choose)
    steps = list(train(case.loader()))
    if seed % 4 == 0:
        assert seen(steps) == seen(train(case.loader(data.DataLoader), saves=False))
    for _ in range(3):
        cut = choose_cut(choose, steps)
        expected, steps = seen(steps[cut + 1 :]), list(train(case.loader(), steps[cut][1]))
        assert seen(steps) == expected, (case, cut)
    assert complaints(caplog) == []


@pytest.mark.parametrize(
    "case",
    [Case(dataset, workers=0, batch_size=4) for dataset in resumable.STREAMS]
    + [Case(resumable.MakesGenerator, order, 0, batch_size=5) for order in resumable.ORDERS],
    ids=lambda case: f"{case.dataset.__name__} {case.order}",
)
def test_every_cut_without_workers(case, caplog):
    steps = list(train(case.loader()))
    for cut, (_, checkpoint) in enumerate(steps):
        assert seen(train(case.loader(), checkpoint, saves=False)) == seen(steps[cut + 1 :]), cut
    assert complaints(caplog) == []


def test_in_a_new_process(tmp_path):
    choose, cases = random.Random(100), []
    for case in [resumable.draw_case(choose) for _ in range(8)]:
        steps = list(train(case.loader()))
        cut = choose.randrange(2, len(steps))
        cases.append((case, steps[cut][1], seen(steps[cut + 1 :])))
    (tmp_path / "cases").write_bytes(pickle.dumps(cases))
    done = run_python(ROOT / "fixtures/scripts/resumptions.py", "cases", tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("is_stream", [False, True])
def test_deaths_before_saving_and_after_resuming(is_stream):
    def loader(tripwire=None):
        dataset = datasets.Augmented(40, tripwire)
        dataset = datasets.Dealt(dataset) if is_stream else dataset
        generator = torch.Generator().manual_seed(0)
        return StatefulDataLoader(dataset, 2, num_workers=2, generator=generator)

    expected = list(loader())
    indices = [int(batch["index"][0]) for batch in expected]
    first = loader(datasets.Tripwire([indices[3]]))
    # In a new worker's first batch, and in a later one.
    second = resumed(loader(datasets.Tripwire([indices[7], indices[12]])), saved_after(7, first))
    assert_same(take(second, 7), expected[7:14])
    assert (first.stats.respawns, second.stats.respawns) == (1, 2)
    assert_same(list(resumed(loader(), second.state_dict())), expected[14:])


@pytest.mark.parametrize("workers", [0, 2])
def test_resuming_draws_nothing_and_loads_no_skipped_sample(workers):
    loads = torch.zeros(LENGTH).share_memory_()

    def loader():
        dataset = datasets.Made(LENGTH, lambda index: (loads[index].add_(1), index)[1])
        return StatefulDataLoader(dataset, 2, shuffle=True, num_workers=workers)

    first = loader()
    delivered = torch.cat(take(first, 3))
    first.close()
    loads.zero_()
    second, before = loader(), torch.get_rng_state()
    second.state_dict()
    list(resumed(second, first.state_dict()))
    assert torch.equal(torch.get_rng_state(), before)
    assert loads.tolist() == [index not in delivered for index in range(LENGTH)]


@pytest.mark.parametrize(("before", "after"), [(2, 3), (2, 0), (0, 2)])
@pytest.mark.parametrize("dataset", [resumable.Plain, resumable.Augmented])
def test_another_number_of_workers(dataset, before, after, caplog):
    def loader(workers):
        return Case(dataset, "generator", workers).loader()

    def indices(loader):
        return [sample[0] for _ in range(2) for batch in loader for sample in batch]

    second = resumed(loader(after), saved_after(3, loader(before)))
    assert indices(second) == indices(loader(before))[6:]
    assert ("random draws in them will differ" in caplog.text) == (dataset is resumable.Augmented)


def test_out_of_order_neither_repeats_nor_drops():
    gate = torch.multiprocessing.get_context("fork").Event()

    def loader():
        dataset = datasets.Made(20, lambda index: index if index or not gate.wait() else 0)
        return StatefulDataLoader(dataset, None, num_workers=2, in_order=False)

    first = loader()
    batches = iter(first)
    delivered = take(batches, 5)
    gate.set()
    assert 0 not in delivered
    assert sorted(delivered + list(resumed(loader(), first.state_dict()))) == list(range(20))


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("worlds", [(2, 3, 3), (4, 1, 2), (3, 2, 5)])
def test_epoch_is_dealt_out_again_to_other_ranks(worlds, drop_last, caplog):
    state, trained = None, []
    for leg, ranks in enumerate(worlds):
        for rank in range(ranks):
            sampler = data.DistributedSampler(range(53), ranks, rank, drop_last=drop_last)
            loader = StatefulDataLoader(range(53), 2, sampler=sampler)
            if state:
                loader.load_state_dict(state)
            else:
                sampler.set_epoch(4)
            trained += torch.cat(take(loader, 3 if leg < 2 else 99)).tolist()
        state = loader.state_dict()
    repeated, dropped = len(trained) - len(set(trained)), 53 - len(set(trained))
    assert (repeated if drop_last else dropped) == 0
    assert repeated + dropped < worlds[-1]
    assert caplog.messages == []


def test_interrupted_batch_is_made_again():
    def make(index):
        if index == 5 and not interrupted:
            interrupted.append(index)
            raise KeyboardInterrupt
        return index

    interrupted, loader = [], StatefulDataLoader(datasets.Made(8, make), 2)
    with pytest.raises(KeyboardInterrupt):
        list(loader)
    assert torch.cat(list(resumed(loader, loader.state_dict()))).tolist() == [4, 5, 6, 7]


class Unrepeatable(data.IterableDataset):
    def __iter__(self):
        return (random.SystemRandom().random() for _ in range(9))


class SharesGenerator(data.Sampler):
    def __iter__(self):
        return (random.randrange(LENGTH) for _ in range(LENGTH))


@pytest.mark.parametrize(("workers", "error"), [(0, ValueError), (1, RuntimeError)])
def test_stream_that_differs_is_refused(workers, error):
    loader = StatefulDataLoader(Unrepeatable(), num_workers=workers)
    loader.load_state_dict(saved_after(3, loader))
    with pytest.raises(error, match="when it was replayed"):
        list(loader)


def test_sampler_that_differs_is_refused():
    state = saved_after(2, StatefulDataLoader(range(9), sampler=[1, 2, 3, 4]))
    for other in ([4, 3, 2, 1], [1, 4, 3, 2]):
        with pytest.raises(ValueError, match="sampler gave something else"):
            iter(resumed(StatefulDataLoader(range(9), sampler=other), state))


@pytest.mark.parametrize("workers", [0, 1])
def test_unsaved_counter_in_the_dataset_is_named(workers, caplog):
    case = Case(resumable.Counts, workers=workers)
    case.loader().load_state_dict(saved_after(3, case.loader()))
    assert "The dataset changes its 'count'" in caplog.text


def test_sampler_that_shares_the_trainers_generator_is_warned_of(caplog):
    random.seed(0)
    loader = StatefulDataLoader(range(LENGTH), 2, sampler=SharesGenerator())
    for _ in itertools.islice(loader, 4):
        random.random()
    assert len(list(resumed(loader, loader.state_dict()))) == 3
    assert "draws from a global random generator as it goes" in caplog.text


def test_generator_that_the_caller_did_not_restore_is_warned_of(caplog):
    case = Case(resumable.Plain, "shuffled", workers=0)
    state = saved_after(2, case.loader())
    torch.rand(1)
    assert len(list(resumed(case.loader(), state))) == 5
    assert "Restore it with torch.set_rng_state" in caplog.text


def test_later_epoch_than_the_states_is_warned_of(caplog):
    case = Case(resumable.Plain, "distributed", workers=0)
    loader = resumed(case.loader(), saved_after(4, case.loader()))
    loader.sampler.set_epoch(1)
    assert list(loader) == []
    assert "set_epoch(1) was called, but the state is from within epoch 0" in caplog.text
