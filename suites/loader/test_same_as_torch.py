"""For the same seed, the same batches as torch's: with kills or without."""

import collections
import dataclasses
import inspect
import itertools
import multiprocessing
import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader as Stock
from torch.utils.data import datapipes

from fixtures.checks import assert_same
from fixtures.datasets import Augmented, Dealt, Made, Tripwire, large
from loaderproof import DataLoader

Pair = collections.namedtuple("Pair", "left right")
TABLE = torch.arange(4_000_000).reshape(2000, 2000)


@dataclasses.dataclass
class Record:
    name: str
    values: torch.Tensor


class Tagged(torch.Tensor):
    pass


def read_only(array):
    array.flags.writeable = False
    return array


def test_constructor_begins_with_torchs():
    def described(cls):
        return [(p.name, p.kind, p.default) for p in inspect.signature(cls).parameters.values()]

    assert described(DataLoader)[: len(described(Stock))] == described(Stock)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    size=st.integers(1, 30),
    kills=st.sets(st.integers(0, 29), max_size=3),
    first_epoch=st.none() | st.integers(0, 4),
    kind=st.sampled_from(["in order", "shuffled", "iterable"]),
    batching=st.just((None, False)) | st.tuples(st.integers(1, 5), st.booleans()),
    options=st.fixed_dictionaries(
        {
            "num_workers": st.integers(1, 3),
            "prefetch_factor": st.integers(1, 3),
            "persistent_workers": st.booleans(),
        }
    ),
)
def test_stream_is_the_same(size, kills, first_epoch, kind, batching, options):
    options = {**options, "batch_size": batching[0], "drop_last": batching[1]}
    # How far torch's streams have got at a break depends on timing, once one of them has ended.
    if kind == "iterable" and options["persistent_workers"] and options["num_workers"] > 1:
        first_epoch = None

    def stream(cls, tripwire):
        torch.manual_seed(0)
        samples = Augmented(size, tripwire)
        dataset = Dealt(samples) if kind == "iterable" else samples
        loader = cls(dataset, shuffle=kind == "shuffled", **options)
        epochs = [list(itertools.islice(loader, first_epoch)), list(loader)]
        return epochs, torch.rand(1)

    assert_same(stream(DataLoader, Tripwire(kills)), stream(Stock, None))


def test_sampler_that_shares_the_trainers_generator_is_read_at_the_same_moments():
    class Drawing:
        def __iter__(self):
            return (int(torch.randint(1000, ())) for _ in range(20))

    def stream(cls):
        torch.manual_seed(0)
        loader = cls(range(1000), sampler=Drawing(), num_workers=2)
        return [(batch, torch.rand(1)) for batch in loader]

    assert_same(stream(DataLoader), stream(Stock))


PAYLOADS = {
    "containers": lambda i: {"a": Pair(i, [1.5, "text"]), "b": Record("r", large(i)), "c": None},
    "dtypes": lambda i: [large(i).to(t) for t in (torch.bfloat16, torch.bool, torch.complex64)],
    "empty and scalar": lambda i: [torch.empty(0, 3), torch.tensor(i), TABLE[5:5]],
    "strided": lambda i: [large(i).view(128, -1).t(), large(i)[3::2], large(i)[:1].expand(9)],
    "views of a table": lambda i: [TABLE[i], TABLE[i, 5:], TABLE[:, i], TABLE[100:140]],
    "mixed views": lambda i: [TABLE[i].view(torch.uint8)[3:], TABLE[i, 1:]],
    "sparse": lambda i: torch.eye(5).to_sparse() * i,
    "grad": lambda i: [torch.ones(3, requires_grad=True), torch.nn.Parameter(large(i).float())],
    "subclass": lambda i: large(i).as_subclass(Tagged),
    "arrays": lambda i: [large(i).numpy(), np.ones((300, 300), order="F"), np.arange(9)[::2]],
    "odd arrays": lambda i: [read_only(np.arange(i)), np.array([{}, i]), np.zeros(2, "i4,f8")],
    "large pickle": lambda i: [str(n * i) for n in range(100_000)],
    "more tensors than slabs": lambda i: [large(i + n) for n in range(40)],
}


@pytest.mark.parametrize("make", PAYLOADS.values(), ids=PAYLOADS)
def test_payload_is_the_same(make):
    options = {"batch_size": None, "num_workers": 2, "collate_fn": lambda sample: sample}
    ours = list(DataLoader(Made(6, make), **options))
    assert_same(ours, list(Stock(Made(6, make), **options)))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged], ids=str)
@pytest.mark.costly
def test_nested_tensor(layout):
    def nest(rows):
        return torch.nested.nested_tensor(rows, layout=layout)

    rows = [large(n)[: 1000 * n] for n in range(1, 25)]
    batches = list(DataLoader(rows, 12, num_workers=1, collate_fn=nest))
    assert [batch.layout for batch in batches] == [layout] * 2
    assert_same([row for batch in batches for row in batch.unbind()], rows)


@pytest.mark.costly
def test_batch_over_2_gib():
    size = 2**29 + 7
    samples = Made(4, lambda i: torch.tensor(i + 1, dtype=torch.uint8).expand(size))
    (batch,) = DataLoader(samples, 4, num_workers=1)
    assert batch.nbytes > 2**31
    assert batch[:, [0, size // 2, -1]].tolist() == [[n] * 3 for n in (1, 2, 3, 4)]


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("kind", ["iter", "map"])
def test_datapipe_is_sharded_and_shuffled_the_same(kind, persistent):
    def stream(cls, tripwire):
        torch.manual_seed(0)
        pipe = datapipes.map.SequenceWrapper(range(30)).map(tripwire.touch)
        if kind == "iter":
            pipe = datapipes.iter.IterableWrapper(range(30)).shuffle().sharding_filter()
            pipe = pipe.map(tripwire.touch)
        loader = cls(pipe, 2, shuffle=True, num_workers=2, persistent_workers=persistent)
        first = list(loader)
        tripwire.rearm()
        return first, list(loader)

    assert_same(stream(DataLoader, Tripwire([7, 20])), stream(Stock, Tripwire([])))


def test_stream_that_is_longer_than_its_len_gets_torchs_warning():
    class Understated(Dealt):
        def __len__(self):
            return 2

    loader = DataLoader(Understated(range(3)), None, num_workers=1)
    len(loader)
    with pytest.warns(UserWarning, match="but 3 samples have been fetched") as caught:
        list(loader)
    assert [warning.category for warning in caught].count(UserWarning) == 1


def test_workers_can_be_watched_like_torchs():
    batches = iter(DataLoader(Made(2, lambda _: os.getpid()), None, num_workers=2))
    workers = batches._workers
    assert [worker.is_alive() for worker in workers] == [True, True]
    assert list(batches) == [worker.pid for worker in workers]
    for worker in workers:
        worker.join()
        assert not worker.is_alive()
        assert worker.exitcode is not None


@pytest.mark.parametrize("rows", [4, 40_000])
def test_aliasing_and_strides_are_kept(rows):
    def make(index):
        whole = torch.zeros(rows, 3)
        return whole, whole.t(), whole[1]

    for whole, transposed, row in DataLoader(Made(3, make), batch_size=None, num_workers=1):
        row += 1
        assert transposed.stride() == (1, 3)
        assert whole.sum() == transposed.sum() == 3


def test_row_of_a_large_table_does_not_bring_the_table():
    for row in DataLoader(Made(3, TABLE.__getitem__), batch_size=None, num_workers=1):
        assert row.untyped_storage().nbytes() == row.nbytes


def test_getitems_worker_info_and_init_fn():
    class Batched(Made):
        def __getitems__(self, indices):
            info = torch.utils.data.get_worker_info()
            return [(i, info.id, info.num_workers, info.seed, self.mark) for i in indices]

    def init(worker_id):
        torch.utils.data.get_worker_info().dataset.mark = worker_id + 10

    def stream(cls):
        generator = torch.Generator().manual_seed(1)
        return list(
            cls(Batched(9, None), 2, num_workers=2, worker_init_fn=init, generator=generator)
        )

    assert_same(stream(DataLoader), stream(Stock))


def test_out_of_order_delivery_passes_a_slow_sample():
    gate = multiprocessing.Event()
    dataset = Made(20, lambda i: i if i or gate.wait() else None)
    seen = []
    for index in DataLoader(dataset, batch_size=None, num_workers=2, in_order=False):
        seen.append(index)
        if len(seen) == 18:
            gate.set()
    assert seen[-2:] == [0, 2]
    assert sorted(seen) == list(range(20))


def test_order_too_large_for_the_socket_gets_through():
    options = {"batch_size": 200_000, "num_workers": 1, "collate_fn": sum}
    assert list(DataLoader(range(600_000), **options)) == list(Stock(range(600_000), **options))


def test_tensor_indices_do_not_bring_their_whole_permutation():
    def storage_bytes(index):
        return int(index), index.untyped_storage().nbytes()

    sampler = torch.arange(1_000_000)[:3]
    loader = DataLoader(Made(3, storage_bytes), None, sampler=sampler, num_workers=1)
    assert list(loader) == [[0, 8], [1, 8], [2, 8]]


def test_sampler_that_reuses_its_list_is_replayed_right():
    def reusing():
        batch = [0]
        for batch[0] in range(6):
            yield batch

    loader = DataLoader(Made(6, Tripwire([2]).touch), batch_sampler=reusing(), num_workers=1)
    assert [int(batch) for batch in loader] == list(range(6))


def test_two_live_iterators():
    loader = DataLoader(range(8), batch_size=None, num_workers=2)
    assert list(zip(loader, loader, strict=True)) == [(n, n) for n in range(8)]


def test_manager_proxy_works_in_workers():
    with multiprocessing.Manager() as manager:
        shared = manager.list(range(200))
        assert shared[0] == 0  # opens a connection that workers must not share
        assert list(DataLoader(shared, batch_size=None, num_workers=2)) == list(range(200))


@pytest.mark.parametrize(
    "option",
    [
        {"max_retries": -1},
        {"max_retries": 1.5},
        {"shutdown_timeout": float("nan")},
        {"shutdown_timeout": "1"},
        {"prefetch_factor": 0},
        {"stall_timeout": 0},
        {"stall_timeout": 1, "num_workers": 0},
        {"replace_bad_samples": True},
        {"replace_bad_samples": 1, "dataset": Dealt(())},
        {"restart_streams": "yes"},
    ],
    ids=" ".join,
)
def test_bad_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        DataLoader(**{"dataset": range(3), "num_workers": 1, **option})
