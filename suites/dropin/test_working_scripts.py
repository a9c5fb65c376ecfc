"""What works under torch's engine works when it is hardened, or keeps torch's with one warning."""

import multiprocessing
import queue
import sys
import threading
import warnings
from multiprocessing import context

import pytest
import torch
from torch.utils.data import DataLoader, _utils, dataloader

import loaderproof
from fixtures.checks import wait_until
from fixtures.datasets import Dealt, Made
from loaderproof.loader.launch import contexts


@pytest.fixture(autouse=True)
def _installed():
    loaderproof.install()
    yield
    loaderproof.uninstall()


def epochs_with_one_warning(loader, reason):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        epochs = [list(loader), list(loader)]
    (warning,) = [w for w in caught if w.category is RuntimeWarning]
    assert "is not hardened" in str(warning.message)
    assert reason in str(warning.message)
    assert warning.filename == __file__
    return epochs


def test_queues_and_counters_can_be_read():
    batches = iter(DataLoader(range(7), None, num_workers=2))
    wait_until(lambda: batches._data_queue.qsize() == 4)
    assert [next(batches), batches._next_data()] == [0, 1]
    assert (batches._send_idx, batches._rcvd_idx, batches._tasks_outstanding) == (6, 2, 4)
    assert batches._task_info == {2: (0,), 3: (1,), 4: (0,), 5: (1,)}
    wait_until(lambda: batches._worker_result_queue.qsize() == 4)
    assert [orders.empty() for orders in batches._index_queues] == [True, True]
    assert (batches._workers_status, batches._shutdown) == ([True, True], False)
    assert list(batches) == [2, 3, 4, 5, 6]
    assert (batches._data_queue.qsize(), batches._rcvd_idx) == (0, 7)
    assert batches._shutdown
    assert batches._workers_done_event.is_set()
    batches._workers = []  # which scripts do after ending them


def test_iterator_has_torchs_attributes():
    ours = iter(DataLoader(range(2), num_workers=1))
    loaderproof.uninstall()
    theirs = iter(DataLoader(range(2), num_workers=1))
    assert {name for name in vars(theirs) if not hasattr(ours, name)} == {"_worker_queue_idx_cycle"}
    assert list(theirs) == list(ours)


def test_fetcher_of_a_loader_without_workers_can_be_read():
    assert iter(DataLoader(range(3)))._dataset_fetcher.dataset == range(3)


class Threaded(threading.Thread):
    pid = property(id)

    def run(self):
        state = torch.get_num_threads(), _utils.worker._worker_info
        super().run()
        torch.set_num_threads(state[0])
        _utils.worker._worker_info = state[1]


class PlainQueue(queue.Queue):
    close = cancel_join_thread = staticmethod(int)


class ThreadContext(context.SpawnContext):
    Process, Queue = Threaded, PlainQueue


class Undying(context.ForkProcess):
    daemon = property(lambda _: False, lambda *_: None)


class UndyingContext(context.ForkContext):
    Process = Undying


class QueueContext(context.ForkContext):
    def Queue(self):  # noqa: N802
        return super().Queue()


def test_workers_that_are_threads_are_left_to_torch(monkeypatch):
    # A worker's first step would replace the handlers of this process, which has other tests.
    monkeypatch.setattr(_utils.signal_handling, "_set_worker_signal_handlers", int)
    monkeypatch.setattr(_utils.signal_handling, "_set_worker_pids", lambda *_: None)
    monkeypatch.setattr(_utils.signal_handling, "_remove_worker_pids", lambda *_: None)
    loader = DataLoader(range(3), None, num_workers=1, multiprocessing_context=ThreadContext())
    assert epochs_with_one_warning(loader, "ThreadContext, starts workers") == [[0, 1, 2]] * 2


@pytest.mark.parametrize("cls", [DataLoader, loaderproof.DataLoader])
@pytest.mark.parametrize(
    ("kind", "is_daemon", "reason"),
    [(UndyingContext, False, "starts workers"), (QueueContext, True, "has queues")],
)
def test_context_with_parts_of_its_own_is_left_to_torch(cls, kind, is_daemon, reason):
    dataset = Made(1, lambda _: multiprocessing.current_process().daemon)
    loader = cls(dataset, None, num_workers=1, multiprocessing_context=kind())
    assert epochs_with_one_warning(loader, reason) == [[is_daemon]] * 2


def test_frozen_program_gets_the_fork_server_of_multiprocessing(monkeypatch):
    stock = multiprocessing.get_context("forkserver")
    assert contexts.uses_our_fork_server(stock)
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert not contexts.uses_our_fork_server(stock)


@pytest.mark.parametrize(
    ("owner", "name", "workers"),
    [
        (_utils.fetch._MapDatasetFetcher, "fetch", 0),
        (_utils.fetch._MapDatasetFetcher, "fetch", 1),
        (dataloader._MultiProcessingDataLoaderIter, "_next_data", 1),
        (dataloader._BaseDataLoaderIter, "__next__", 1),
    ],
)
def test_patch_to_torchs_engine_is_not_passed_over(monkeypatch, owner, name, workers):
    stock = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: 10 * stock(*arguments))
    loader = DataLoader(range(3), None, num_workers=workers)
    assert epochs_with_one_warning(loader, f".{name}") == [[0, 10, 20]] * 2


def test_warning_is_logged_if_warnings_are_errors(caplog):
    loader = DataLoader(range(3), None, num_workers=1, multiprocessing_context=QueueContext())
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        assert list(loader) == [0, 1, 2]
    assert "is not hardened" in caplog.text


@pytest.mark.parametrize("workers", [0, 2])
def test_stop_iteration_ends_the_epoch_as_under_torch_but_aloud(caplog, workers):
    dataset = Made(9, lambda index: next(iter(range(index, 4))))
    assert list(DataLoader(dataset, None, num_workers=workers)) == [0, 1, 2, 3]
    (warning,) = caplog.messages
    assert "StopIteration was raised in the DataLoader, in the sample at index 4" in warning


def test_stop_iteration_from_the_collate_function_ends_a_stream():
    def collate(_, left=iter(range(2))):  # noqa: B008
        return next(left)

    assert list(DataLoader(Dealt(range(9)), num_workers=1, collate_fn=collate)) == [0, 1]
