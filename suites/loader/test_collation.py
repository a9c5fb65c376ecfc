"""Default collation takes short cuts in the worker, which must not show."""

import collections
import copyreg
import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader as Stock
from torch.utils.data._utils.collate import (
    collate_tensor_fn,
    default_collate,
    default_collate_fn_map,
)

from fixtures.checks import assert_same
from fixtures.datasets import Made
from loaderproof import DataLoader
from loaderproof.loader.worker import collating
from loaderproof.loader.worker.producing import Producer

Pair = collections.namedtuple("Pair", "left right")

# Each makes one field of the sample at an index.
LEAVES = [
    lambda i: i,
    lambda i: i / 3,
    lambda i: i > 1,
    lambda i: [1, 2.5, True][i % 3],
    lambda i: [2.5, 1][i % 2],
    lambda i: 2**63 + i - 1,
    lambda i: f"text {i}",
    lambda i: None,
    lambda i: np.float32(i),
    lambda i: np.full((2, 3), i, np.int16),
    lambda i: torch.tensor(i),
    lambda i: torch.empty(0, 2),
    lambda i: torch.full((8192,), i, dtype=torch.float32),
    lambda i: torch.full((3,), i, dtype=torch.bfloat16),
    lambda i: torch.arange(i, i + 6).view(2, 3).t(),
    lambda i: torch.rand(2, 3, 2, 2, generator=torch.Generator().manual_seed(i)).to(
        memory_format=torch.channels_last
    ),
    lambda i: torch.tensor([i + 1j]),
    lambda i: torch.ones(2, dtype=[torch.float32, torch.int64][i % 2]),
    lambda i: torch.ones(2, dtype=[torch.int64, torch.float32][i % 2]),
    lambda i: torch.ones(2, requires_grad=i == 1),
    lambda i: torch.ones(i % 2 + 1),
    lambda i: [0] * (i % 2),
    lambda i: {"a": 1} if i else {"a": 1, "b": 2},
    lambda i: {i: 0} if i else {},
]
CONTAINERS = [
    list,
    tuple,
    lambda fields: {f"key {n}": field for n, field in enumerate(fields)},
    lambda fields: dict(enumerate(fields)),
    lambda fields: collections.OrderedDict(enumerate(fields)),
    lambda fields: Pair(fields, 0),
]
MAKERS = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.builds(
        lambda wrap, makers: lambda i: wrap([make(i) for make in makers]),
        st.sampled_from(CONTAINERS),
        st.lists(inner, max_size=3),
    ),
    max_leaves=4,
)


def outcomes(cls, makers):
    """One batch of three samples for each maker, or the type of the error in its place."""
    samples = Made(3 * len(makers), lambda i: makers[i // 3](i % 3))
    batches, found = iter(cls(samples, 3, num_workers=1)), []
    for _ in makers:
        try:
            found.append(next(batches))
        except Exception as error:
            found.append(type(error))
    assert list(batches) == []
    return found


def test_each_kind_of_field_is_collated_as_by_torch():
    theirs = outcomes(Stock, LEAVES)
    assert_same(outcomes(DataLoader, LEAVES), theirs)
    assert {RuntimeError, TypeError, KeyError} <= {t for t in theirs if isinstance(t, type)}


@settings(max_examples=4, deadline=None, derandomize=True, database=None)
@given(st.lists(MAKERS, min_size=25, max_size=25))
def test_any_nesting_is_collated_as_by_torch(makers):
    assert_same(outcomes(DataLoader, makers), outcomes(Stock, makers))


@pytest.mark.parametrize("kind", [int, torch.Tensor, tuple, object])
def test_rule_that_the_user_registered_is_followed(monkeypatch, kind):
    monkeypatch.setitem(default_collate_fn_map, kind, lambda batch, **_: "custom")
    makers = [lambda i: [i, torch.tensor(i), (0.5,)]]
    ours = outcomes(DataLoader, makers)
    assert_same(ours, outcomes(Stock, makers))
    assert "custom" in ours[0]


def test_reducer_that_is_registered_after_the_first_batch_is_used():
    def make(index):
        if index:
            copyreg.pickle(range, lambda _: (str, ("reduced",)))
        return range(1)

    assert list(DataLoader(Made(2, make), None, collate_fn=lambda r: r, num_workers=1)) == [
        range(1),
        "reduced",
    ]


def test_lazily_conjugated_tensor_keeps_its_values():
    value = torch.tensor([1 + 2j]).conj()
    (batch,) = DataLoader([(value, value.imag)], None, num_workers=1)
    assert [part.tolist() for part in batch] == [[1 - 2j], [-2]]


@pytest.mark.parametrize("size", [3, 40_000])
def test_batch_is_an_ordinary_aligned_tensor(size):
    (batch,) = DataLoader([torch.ones(size)] * 2, 2, num_workers=1)
    assert batch.data_ptr() % 64 == 0
    assert batch.is_contiguous()
    assert batch.detach_().add_(1).sum() == 4 * size


@pytest.mark.parametrize("collate", [default_collate, lambda s: default_collate(s)])
def test_checksum_follows_the_data_and_not_its_route(monkeypatch, collate):
    def digest(use_slabs, last):
        monkeypatch.setitem(default_collate_fn_map, torch.Tensor, collate_tensor_fn)
        samples = [
            (torch.ones(20_000), np.ones(20_000), 1),
            (torch.ones(20_000), np.ones(20_000), 1),
        ]
        samples[1][0][-1] = last
        producer = Producer(0, use_slabs)
        product = producer.produce(lambda: collating.in_place_of(collate)(samples), digest=True)
        news, descriptors = producer.lender.finish_batch()
        for fd in descriptors:
            os.close(fd)
        assert bool(news) == use_slabs
        return product.digest

    assert digest(True, 1) == digest(False, 1) != digest(True, 2)
