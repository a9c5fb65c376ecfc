"""Memory is shared after the trip only where it is under torch, whoever collates and however."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from fixtures.datasets import Made, large
from loaderproof import DataLoader

SIZES = pytest.mark.parametrize("size", [16, 40_000], ids=["inline", "in a slab"])


def first_batch(cls, collate, size):
    dataset = Made(2, lambda index: torch.full((size,), index + 1.0))
    return next(iter(cls(dataset, 2, num_workers=1, collate_fn=collate)))


def one_array_twice(samples):
    array = samples[0].numpy().copy()
    return torch.from_numpy(array), torch.from_numpy(array)


def collated_and_another_storage(samples):
    batch = default_collate(samples)
    return batch, torch.from_numpy(batch.numpy().copy()), torch.from_dlpack(batch.clone())


def collated_and_its_address(samples):
    batch = default_collate(samples)
    return torch.from_numpy(batch.numpy()), batch, torch.from_dlpack(batch)


def collated_and_its_views(samples):
    batch = default_collate(samples)
    return batch, batch[0], batch.t(), batch.numpy()


@SIZES
@pytest.mark.parametrize(
    "collate",
    [
        one_array_twice,
        collated_and_another_storage,
        collated_and_its_address,
        collated_and_its_views,
    ],
)
def test_change_in_place_reaches_the_same_parts_as_under_torch(collate, size):
    def sums_after_each_change(cls):
        parts, sums = first_batch(cls, collate, size), []
        for part in parts:
            part += 100
            sums.append([float(other.sum()) for other in parts])
        return sums

    assert sums_after_each_change(DataLoader) == sums_after_each_change(torch.utils.data.DataLoader)


def test_trainer_cannot_change_an_array_that_the_worker_keeps():
    cache = []

    def collate(samples):
        if not cache:
            cache.append(default_collate(samples).numpy())
        return torch.from_numpy(cache[0])

    firsts = []
    for batch in DataLoader(Made(9, large), num_workers=1, collate_fn=collate, prefetch_factor=1):
        firsts.append(int(batch.max()))
        batch += 1
    assert firsts == [0] * 9


@SIZES
def test_array_stays_right_when_the_worker_shares_its_tensor(size):
    def collate(samples):
        batch = default_collate(samples)
        array = batch.numpy()
        batch.share_memory_()
        return batch, array, [default_collate([-sample for sample in samples]) for _ in range(9)]

    batch, array, _ = first_batch(DataLoader, collate, size)
    assert batch.tolist() == array.tolist() == [[1] * size, [2] * size]


@SIZES
@pytest.mark.parametrize("collate", [default_collate, torch.stack])
def test_array_stays_right_when_the_trainer_shares_its_tensor(collate, size):
    batch = first_batch(DataLoader, collate, size)
    array = batch.numpy()
    batch.share_memory_()
    _overwriting = [torch.zeros(2, size) for _ in range(99)]
    assert array.tolist() == [[1] * size, [2] * size]


def test_fields_that_are_collated_on_threads_keep_their_own_data():
    def collate(samples):
        sys.setswitchinterval(1e-6)
        with ThreadPoolExecutor(6) as pool:
            return list(pool.map(default_collate, zip(*samples, strict=True)))

    dataset = Made(300, lambda index: [large(6 * index + field) for field in range(6)])
    batches = DataLoader(dataset, num_workers=1, collate_fn=collate)
    values = [field.unique().tolist() for batch in batches for field in batch]
    assert values == [[n] for n in range(1800)]


@pytest.mark.parametrize("inner", [DataLoader, torch.utils.data.DataLoader], ids=["ours", "torch"])
def test_loader_inside_a_worker_has_memory_of_its_own(inner):
    class Outer(torch.utils.data.IterableDataset):
        def __iter__(self):
            multiprocessing.current_process().daemon = False
            for _ in range(6):
                yield default_collate([large(-1)])
            # It goes through the table of rules, as any collate function of the user's does.
            options = {"num_workers": 2, "collate_fn": lambda samples: default_collate(samples)}
            yield from list(inner(Made(24, large), **options))

    batches = DataLoader(Outer(), None, num_workers=1)
    assert [batch.unique().tolist() for batch in batches] == [[-1]] * 6 + [[n] for n in range(24)]


LAYOUTS = {
    "transposed": lambda a: a.reshape(2, 4, -1).transpose(1, 0, 2),
    "fortran": lambda a: a.T,
    "read-only fortran": lambda a: np.broadcast_to(a.T, a.T.shape),
    "broadcast": lambda a: np.broadcast_to(a[0], a.shape),
    "reversed": lambda a: a[::-1, ::2],
    "one row": lambda a: a.T[:, :1],
    "big-endian": lambda a: a.astype(">f4"),
    "big-endian fortran": lambda a: a.astype(">i8").T,
    "records": lambda a: a.view([("x", "<f4"), ("y", ">f4")]),
    "dates": lambda a: a.astype("int64").astype("datetime64[s]").T,
    "unaligned": lambda a: np.frombuffer(b"x" + a.tobytes(), a.dtype, offset=1),
}


@pytest.mark.parametrize("columns", [4, 400, 40_000])
def test_arrays_arrive_laid_out_as_under_torch(columns):
    def collate(_):
        plain = np.arange(8 * columns, dtype=np.float32).reshape(8, columns)
        return {name: arrange(plain) for name, arrange in LAYOUTS.items()}

    def described(cls):
        return {
            name: (a.dtype.descr, a.shape, a.strides, a.flags.writeable, hash(a.tobytes()))
            for name, a in first_batch(cls, collate, 1).items()
        }

    assert described(DataLoader) == described(torch.utils.data.DataLoader)


@pytest.mark.parametrize("dtype", [torch.uint4, torch.bits16, torch.bool, torch.float16], ids=str)
def test_column_of_a_large_table_arrives_whatever_its_dtype(dtype):
    def column(_):
        table = torch.zeros(4096, 64, dtype=torch.uint8)
        table[::3] = 1
        return table.view(dtype)[:, 1]

    arrived, sent = first_batch(DataLoader, column, 1), column(None)
    integers = {1: torch.uint8, 2: torch.int16}[dtype.itemsize]
    assert arrived.dtype == dtype
    assert arrived.view(integers).tolist() == sent.view(integers).tolist()
