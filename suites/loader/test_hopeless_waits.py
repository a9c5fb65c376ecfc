"""A wait for a dead worker's lock, or for a thread that the fork dropped, ends in an error."""

import asyncio
import concurrent.futures
import contextlib
import fcntl
import logging
import multiprocessing
import queue
import threading
import time

import pytest

from fixtures.checks import PATIENCE
from fixtures.datasets import Made, Tripwire
from loaderproof import DataLoader
from loaderproof.loader.trainer import pool, watchdog

pytestmark = pytest.mark.usefixtures("visible_system_calls")


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    for name in ("_POLLING_SECONDS", "_SHARED_LOCK_SECONDS", "_ANY_LOCK_SECONDS"):
        monkeypatch.setattr(watchdog, name, 0.5)


@contextlib.contextmanager
def lock_folder(path):
    while True:
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            break
        time.sleep(0.05)
    try:
        yield
    finally:
        path.rmdir()


def dying_under(lock, index=2):
    tripwire = Tripwire([index])

    def guarded_read(index):
        with lock():
            return tripwire.touch(index)

    return Made(8, guarded_read)


@pytest.mark.parametrize("kind", ["semaphore", "folder"])
def test_lock_that_a_dead_worker_held_is_an_error_that_names_the_death(tmp_path, kind):
    semaphore = multiprocessing.Lock()
    lock = (lambda: semaphore) if kind == "semaphore" else lambda: lock_folder(tmp_path / "lock")
    pattern = (
        r"(?s)has waited \d+ s.* Earlier, DataLoader worker 0 .* was killed by SIGKILL in the "
        r"sample at index 2\. A lock that it held then is still held.*in guarded_read"
    )
    with pytest.raises(RuntimeError, match=pattern):
        list(DataLoader(dying_under(lock), None, num_workers=2, shutdown_timeout=0.1))


def test_lock_that_is_next_needed_in_a_later_epoch_is_an_error_too():
    lock, tripwire = multiprocessing.Lock(), Tripwire([0])
    needs_lock = multiprocessing.RawValue("b", True)

    def read(index):
        if needs_lock.value:
            with lock:
                needs_lock.value = False
                tripwire.touch(index)
        return index

    loader = DataLoader(Made(3, read), None, num_workers=1)
    assert list(loader) == [0, 1, 2]
    needs_lock.value = True
    with pytest.raises(RuntimeError, match="for a lock that processes share"):
        list(loader)


def test_lock_that_the_kernel_frees_is_recovered_from(monkeypatch, tmp_path):
    monkeypatch.undo()

    @contextlib.contextmanager
    def lock():
        with (tmp_path / "lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    assert list(DataLoader(dying_under(lock), None, num_workers=2)) == list(range(8))


def test_lock_that_a_living_worker_holds_is_waited_for(monkeypatch):
    monkeypatch.setattr(watchdog, "_ANY_LOCK_SECONDS", PATIENCE)
    monkeypatch.setattr(watchdog, "_LONG_STALL_SECONDS", 1.5)
    lock, tripwire = multiprocessing.Lock(), Tripwire([0])
    is_held, may_go_on = multiprocessing.RawValue("b"), multiprocessing.RawValue("b")

    def read(index):
        while tripwire.touch(index) == 0 and not is_held.value:
            time.sleep(0.01)
        with lock:
            is_held.value |= index == 3
            while index == 3 and not may_go_on.value:
                time.sleep(0.01)
        return index

    def on_log(record):
        may_go_on.value |= "held up in the sample at index 0" in record.getMessage()

    monkeypatch.setattr(logging.getLogger("loaderproof"), "filters", [on_log])
    assert list(DataLoader(Made(4, read), None, num_workers=2)) == [0, 1, 2, 3]


@pytest.fixture
def loop():
    loop = asyncio.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever)).start()
    asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result()
    yield loop
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def assert_deadlocked(read):
    with pytest.raises(RuntimeError, match=r"(?s)was deadlocked, polling.*spawn.*in read"):
        list(DataLoader(Made(1, read), num_workers=1))


def test_polled_event_loop_is_a_deadlock(loop):
    def read(_):
        done = threading.Event()
        loop.call_soon_threadsafe(done.set)
        while not done.wait(0.05):
            pass

    assert_deadlocked(read)


def test_thread_pool_that_is_polled_between_naps_is_a_deadlock():
    def read(_):
        futures = [threads.submit(int)]
        while not futures[0].done():
            time.sleep(0.05)

    with concurrent.futures.ThreadPoolExecutor(1) as threads:
        threads.submit(int).result()
        assert_deadlocked(read)


def test_polled_queue_whose_producer_was_dropped_is_a_deadlock():
    items, over = queue.Queue(), threading.Event()

    def read(_):
        while True:
            with contextlib.suppress(queue.Empty):
                return items.get(timeout=0.05)

    (producer := threading.Thread(target=lambda: items.put(over.wait()))).start()
    try:
        assert_deadlocked(read)
    finally:
        over.set()
        producer.join()


@pytest.mark.parametrize("waits_for", ["a file", "its own thread", "an event, to nap"])
def test_polling_beside_a_dropped_loop_is_no_deadlock(loop, monkeypatch, waits_for):
    questions, poke = multiprocessing.RawValue("i"), pool.Worker.poke

    def counted_poke(worker):
        questions.value += 1
        return poke(worker)

    def nap_until_asked_twice(nap=time.sleep):
        while questions.value < 2:
            nap(0.05)

    def read(index):
        if waits_for == "an event, to nap":
            assert loop.is_running()
            nap_until_asked_twice(threading.Event().wait)
            return index
        loop.call_soon_threadsafe(print)  # for which nobody waits
        if waits_for == "a file":
            nap_until_asked_twice()
        else:
            (thread := threading.Thread(target=nap_until_asked_twice)).start()
            while thread.is_alive():
                thread.join(0.05)
        return index

    monkeypatch.setattr(pool.Worker, "poke", counted_poke)
    loader = DataLoader(Made(1, read), None, num_workers=1)
    assert (list(loader), loader.stats.respawns) == ([0], 0)
