"""An error arrives as itself, in its batch's place, and never passes for the end of the epoch."""

import builtins
import dataclasses
import json
import subprocess
import sys
import threading
import traceback

import pytest
import torch

from fixtures.datasets import Dealt, Made
from loaderproof import DataLoader
from loaderproof.loader.transport import exceptions


def failing_with(error):
    def decode(index):
        if index == 5:
            raise error
        return index

    return Made(8, decode)


def arrival_of(error, workers=1):
    batches = iter(DataLoader(failing_with(error), 3, num_workers=workers))
    assert next(batches).tolist() == [0, 1, 2]
    with pytest.raises(Exception) as caught:  # noqa: PT011
        next(batches)
    assert [batch.tolist() for batch in batches] == [[6, 7]]
    return caught.value


class KeywordError(LookupError):
    __slots__ = ("shard",)

    def __init__(self, *, shard, detail=None):
        super().__init__(f"shard {shard}")
        self.shard, self.detail = shard, detail


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    path: str


class CannotBeLoaded:
    def __reduce__(self):
        return int, ("not a number",)

    def __repr__(self):
        return "<cannot be loaded>"


@pytest.mark.parametrize(
    ("error", "fields"),
    [
        (KeyError("absent"), ["args"]),
        (subprocess.CalledProcessError(69, ["decode"], b"out"), ["returncode", "cmd", "stdout"]),
        (FileNotFoundError(2, "No such file", "a.jpg"), ["errno", "strerror", "filename"]),
        (UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad byte"), ["object", "start", "reason"]),
        (json.JSONDecodeError("bad", "{\n]", 2), ["doc", "lineno"]),
        (ModuleNotFoundError("no cv2", name="cv2"), ["name"]),
        (KeywordError(shard=3, detail={"row": 9}), ["shard", "detail"]),
        (FrozenError("a.jpg"), ["path"]),
        (torch.OutOfMemoryError("full"), ["args"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_error_keeps_its_type_attributes_traceback_and_index(error, fields):
    arrived = arrival_of(error)
    assert (type(arrived), str(arrived)) == (type(error), str(error))
    assert [getattr(arrived, f) for f in fields] == [getattr(error, f) for f in fields]
    assert arrived.sample_index == 5
    shown = "".join(traceback.format_exception(arrived))
    assert "in DataLoader worker 0, in the sample at index 5" in shown
    assert "in decode\n    raise error" in shown


@pytest.mark.parametrize("detail", [threading.Lock(), CannotBeLoaded()], ids=["dump", "load"])
def test_attribute_that_cannot_travel_arrives_as_its_repr(detail):
    arrived = arrival_of(KeywordError(shard=3, detail=detail))
    assert (arrived.shard, arrived.detail) == (3, repr(detail))


def test_error_inside_an_error_is_kept_whole():
    assert arrival_of(ValueError(KeywordError(shard=3))).args[0].shard == 3


def test_errors_that_point_at_each_other_arrive_with_their_links():
    error = KeywordError(shard=0, detail=[KeywordError(shard=n) for n in range(1, 40)])
    for part in error.detail:
        part.detail, part.args = error, (error.detail[0].shard, part)
    error.itself = error
    arrived = arrival_of(error)
    assert arrived.itself is arrived
    assert [part.shard for part in arrived.detail] == list(range(1, 40))
    assert all(part.detail is arrived and part.args[1] is part for part in arrived.detail)


def test_errors_that_share_their_causes_are_taken_apart_once_each():
    error = KeywordError(shard=0)
    for shard in range(1, 60):
        error = KeywordError(shard=shard, detail=(error, error))
    left, right = arrival_of(error).detail
    assert left is right
    assert left.shard == 58


@pytest.mark.skipif(sys.version_info < (3, 11), reason="exception groups came with Python 3.11")
def test_group_whose_member_points_back_arrives_whole():
    group = builtins.ExceptionGroup("two", [KeywordError(shard=1), OSError(5, "I/O")])
    group.exceptions[0].detail = group
    arrived = arrival_of(group)
    assert arrived.exceptions[0].detail is arrived
    assert (arrived.message, arrived.exceptions[1].errno) == ("two", 5)


def test_chain_and_attribute_beyond_the_limits_arrive_as_their_repr(monkeypatch):
    monkeypatch.setattr(exceptions, "_MAX_BYTES", 1 << 20)
    error = KeywordError(shard=0)
    for shard in range(1, 5000):
        error = KeywordError(shard=shard, detail=error)
    error.dataset = [bytes([n]) * 100_000 for n in range(20)]
    arrived = arrival_of(error)
    assert arrived.dataset.startswith("[b'\\x00")
    for _ in range(exceptions._MAX_ERRORS):
        arrived = arrived.detail
    assert arrived == "KeywordError('shard 3999')"


def test_class_that_cannot_be_imported_arrives_as_its_nearest_base():
    class LocalError(KeywordError):
        pass

    arrived = arrival_of(LocalError(shard=3))
    assert (type(arrived), arrived.shard) == (KeywordError, 3)
    assert "LocalError: shard 3" in str(arrived.__cause__)


@pytest.mark.parametrize(
    ("error", "workers", "name"),
    [
        (StopIteration(), 0, "StopIteration"),
        (StopIteration(), 1, "StopIteration"),
        (SystemExit(4), 1, "sys.exit(4)"),
        (KeyboardInterrupt(), 1, "KeyboardInterrupt"),
    ],
)
def test_what_would_end_the_loop_in_silence_becomes_an_error(error, workers, name):
    arrived = arrival_of(error, workers)
    assert type(arrived) is RuntimeError
    assert name in str(arrived)
    assert "index 5" in str(arrived)


@pytest.mark.parametrize("dataset", [range(3), Dealt(range(3))], ids=["map", "iterable"])
def test_stop_iteration_from_the_collate_function_is_an_error(dataset):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(DataLoader(dataset, num_workers=1, collate_fn=lambda _: next(iter(()))))


def test_exit_in_a_stream_is_an_error():
    with pytest.raises(RuntimeError, match=r"sys.exit\(0\)"):
        list(DataLoader(Dealt(Made(3, lambda _: sys.exit(0))), num_workers=1))


@pytest.mark.parametrize(
    ("sample", "kind", "text"),
    [(threading.Lock(), TypeError, "cannot pickle"), (CannotBeLoaded(), ValueError, "not a num")],
    ids=["dump", "load"],
)
def test_sample_that_cannot_travel_is_an_error_at_its_batch(sample, kind, text):
    batches = iter(DataLoader([0, sample, 2], None, num_workers=1))
    assert next(batches) == 0
    with pytest.raises(kind, match=text):
        next(batches)
    assert list(batches) == [2]


@pytest.mark.parametrize(("dataset", "count"), [(range(3), 3), (Dealt(range(3)), 1)])
def test_error_in_worker_init_fn_is_raised_but_not_for_ever(dataset, count):
    batches = iter(DataLoader(dataset, num_workers=1, worker_init_fn=lambda _: 1 / 0))
    for _ in range(count):
        with pytest.raises(ZeroDivisionError):
            next(batches)
    assert list(batches) == []
