"""The stored form of a StatefulDataLoader's state."""

import collections
import json
import pickle

import numpy as np
import pytest
import torch
from torch.utils import data

from fixtures import resumable
from fixtures.checks import ROOT
from fixtures.resumable import Case, seen, train
from loaderproof import StatefulDataLoader
from loaderproof.loader.saving import plain


def state_of(loader):
    next(iter(loader))
    return loader.state_dict()


@pytest.mark.parametrize("name", resumable.STORED_CASES)
def test_stored_version_1_resumes(name, caplog):
    stored = json.loads((ROOT / "fixtures/stored/loader-v1.json").read_text())[name]
    loader = resumable.STORED_CASES[name].loader()
    loader.load_state_dict(stored["state"])
    assert json.loads(resumable.as_json([list(loader), list(loader)])) == stored["then"]
    assert caplog.messages == []


def test_state_goes_through_json():
    case = Case(resumable.HoldsGenerators, "generator")
    steps = list(train(case.loader()))
    epoch, state, generators = steps[5][1]
    checkpoint = epoch, json.loads(json.dumps(state)), generators
    assert seen(train(case.loader(), checkpoint, saves=False)) == seen(steps[6:])


@pytest.mark.parametrize(
    "value",
    [
        {"$": ["bytes", ""], 1: (2, b"\xff"), (3, 4): {5}, "": [[None, True, 2**70, 0.1]]},
        float("nan"),
        np.arange(6, dtype=">u2").reshape(2, 3),
        np.float32(1.5),
        torch.arange(6).reshape(2, 3).T,
        torch.tensor(1.5, dtype=torch.bfloat16),
        torch.zeros(0, 2, dtype=torch.bool),
    ],
    ids=lambda value: type(value).__name__,
)
def test_value_comes_back_from_plain_data(value):
    text, aside = plain.dumps(value)
    assert (repr(plain.loads(text, aside)), aside) == (repr(value), [])


def test_object_in_a_datasets_state_is_left_for_torch_load_to_judge():
    dataset = resumable.CountsAndSaves()
    dataset.state_dict, loaded = lambda: collections.deque([1]), []
    dataset.load_state_dict = loaded.append
    state = state_of(loader := StatefulDataLoader(dataset))
    with pytest.raises(pickle.UnpicklingError):
        resumable.through_a_file(state)
    loader.load_state_dict(state)
    iter(loader)
    assert loaded == [collections.deque([1])]


@pytest.mark.parametrize(
    ("other", "problem"),
    [
        ({"dataset": range(9)}, "dataset length is 9, and the state was saved with 8"),
        ({"batch_size": 4}, "batch size is 4"),
        ({"drop_last": True}, "drop_last is True"),
        ({"shuffle": True}, "sampler is 'RandomSampler'"),
        ({"dataset": resumable.Stream()}, "kind of dataset is 'iterable'"),
    ],
)
def test_state_of_another_loader_is_refused(other, problem):
    settings = {"dataset": range(8), "batch_size": 2}
    with pytest.raises(ValueError, match=problem):
        StatefulDataLoader(**settings | other).load_state_dict(
            state_of(StatefulDataLoader(**settings))
        )


def test_distributed_sampler_with_another_seed_is_refused():
    first, second = (
        StatefulDataLoader(range(8), sampler=data.DistributedSampler(range(8), 2, 0, seed=seed))
        for seed in (1, 2)
    )
    with pytest.raises(ValueError, match="sampler's seed is 2"):
        second.load_state_dict(state_of(first))


def test_stream_needs_as_many_workers():
    state = state_of(Case(resumable.Stream, workers=1).loader())
    with pytest.raises(ValueError, match="saved with num_workers=1, and this loader has 2"):
        Case(resumable.Stream, workers=2).loader().load_state_dict(state)


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda s: s | {"loaderproof": 2}, "format version 2.*upgrade"),
        (lambda s: s | {"loaderproof": "1"}, "damaged"),
        (lambda s: s | {"rank 0": (s["rank 0"][0], s["rank 0"][1].replace("1", "2"))}, "checksum"),
        (lambda s: s | {"common": None}, "damaged"),
        (lambda s: {key: s[key] for key in ("loaderproof", "common")}, "damaged"),
        (lambda s: {"model": s}, r"not the state.*\['model'\]"),
        (lambda s: None, "not the state"),
    ],
)
def test_damaged_state_is_refused(damage, problem):
    loader = StatefulDataLoader(range(8))
    with pytest.raises(ValueError, match=problem):
        loader.load_state_dict(damage(state_of(loader)))
