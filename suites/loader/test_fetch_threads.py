"""``fetch_threads``: samples are fetched at the same time, and nothing else changes."""

import asyncio
import itertools
import os
import random
import signal
import threading

import pytest
import torch

from fixtures.checks import PATIENCE, assert_same, wait_until
from fixtures.datasets import Made
from fixtures.flaky_storage import Outage
from loaderproof import DataLoader, StatefulDataLoader, adapters, scenarios
from loaderproof.model.schedule import Subject
from loaderproof.model.verdict import Outcome

SIZE = 48


class Meeting:
    """From ``first`` on, a sample ends only once ``parties`` of them are running."""

    def __init__(self, parties, first=0):
        self.barrier, self.first = threading.Barrier(parties), first

    def __len__(self):
        return SIZE + self.first

    def __getitem__(self, index):
        if index >= self.first:
            self.barrier.wait(PATIENCE)
        return index


class AsyncMeeting:
    def __init__(self, parties):
        self.parties, self.arrived, self.loops = parties, 0, set()

    def __len__(self):
        return SIZE

    async def __getitem__(self, index):
        self.loops.add(asyncio.get_running_loop())
        self.arrived += 1
        while self.arrived < self.parties:
            await asyncio.sleep(0)
        if index == 9:
            raise SystemExit(3)
        return index * len(self.loops)


class InBulk(Made):
    def __getitems__(self, indices):
        return [self[indices.pop()] for _ in range(len(indices))]


class Counting(Made):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.seen = []

    def __getitem__(self, index):
        self.seen.append(index)
        return super().__getitem__(index)

    def state_dict(self):
        return {"seen": sorted(self.seen)}

    def load_state_dict(self, state):
        self.seen = list(state["seen"])


def threaded(dataset, batch_size=4, workers=1, kind=DataLoader, **options):
    return kind(dataset, batch_size, num_workers=workers, **{"fetch_threads": 8, **options})


def flat(batches):
    return [int(index) for batch in batches for index in batch]


def noisy(samples):
    return torch.tensor(samples) + torch.rand(1)


@pytest.mark.parametrize("kind", [Made, InBulk])
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 5},
        {"batch_size": None},
        {"batch_size": 5, "collate_fn": noisy, "persistent_workers": True},
    ],
)
def test_stream_is_torchs(kind, options, caplog):
    def epochs(loader, **more):
        torch.manual_seed(0)
        made = loader(kind(SIZE, int), shuffle=True, num_workers=2, **options, **more)
        return [list(itertools.islice(made, 3)), list(made)]

    assert_same(epochs(DataLoader, fetch_threads=4), epochs(torch.utils.data.DataLoader))
    assert not caplog.text


def test_samples_of_several_batches_run_at_once():
    loader = threaded(Meeting(16, first=4), fetch_threads=16, prefetch_factor=20)
    assert flat(loader) == list(range(SIZE + 4))


def test_window_is_widened_to_feed_the_threads():
    batches = iter(threaded(range(400), batch_size=2, fetch_threads=16))
    next(batches)
    assert batches._tasks_outstanding == 2 + 8


def test_async_samples_share_one_loop_and_an_exit_spoils_only_its_batch():
    batches = iter(threaded(AsyncMeeting(4)))
    assert flat([next(batches), next(batches)]) == list(range(8))
    with pytest.raises(RuntimeError, match=r"sys.exit\(3\).* at index 9"):
        next(batches)
    assert flat(batches) == list(range(12, SIZE))


@pytest.mark.parametrize("first", [0, 30])
def test_shared_generator_is_warned_of_once(caplog, first):
    loader = threaded(Made(SIZE, lambda i: i + (i >= first and random.random())), workers=2)
    assert flat([*loader, *loader]) == 2 * list(range(SIZE))
    assert caplog.text.count("which its fetch_threads share") == 1


def test_first_error_in_torchs_order_is_the_one_raised():
    later = threading.Event()

    def make(index):
        if index == 6:
            later.set()
        elif index != 5:
            return index
        later.wait(PATIENCE)
        raise KeyError(index)

    batches = iter(threaded(Made(12, make)))
    next(batches)
    with pytest.raises(KeyError, match="5") as caught:
        next(batches)
    assert caught.value.sample_index == 5
    assert "in make" in str(caught.value.__cause__)
    assert flat(batches) == [8, 9, 10, 11]


@pytest.mark.usefixtures("short_waits")
@pytest.mark.parametrize("kind", [Made, InBulk, Counting])
def test_retries(kind):
    dataset = kind(SIZE, Outage([1, 17, 18, 30]).touch)
    loader = threaded(dataset, retry_on=OSError)
    assert sorted(flat(loader)) == list(range(SIZE))
    assert 1 <= loader.stats.retries <= 4


def fatal(index):
    if index == 22:
        os.kill(os.getpid(), signal.SIGKILL)
    return index


@pytest.mark.parametrize("retries", [0, 1, 3])
def test_sample_that_kills_is_named_and_costs_only_its_batch(retries):
    batches = iter(threaded(Made(SIZE, fatal), max_retries=retries))
    assert flat(itertools.islice(batches, 5)) == list(range(20))
    with pytest.raises(RuntimeError, match="in the sample at index 22, on"):
        next(batches)
    assert flat(batches) == list(range(24, SIZE))


def test_only_the_sample_that_kills_is_replaced():
    loader = threaded(Made(SIZE, fatal), replace_bad_samples=1)
    got = flat(loader)
    assert loader.stats.replaced_samples == [(22, got.pop(22))]
    assert got == [index for index in range(SIZE) if index != 22]


def test_stall_shows_the_stack_of_the_samples_thread(tmp_path, caplog):
    def stuck_once(index):
        if index == 13 and not (tmp_path / "tried").exists():
            (tmp_path / "tried").touch()
            os.read(os.pipe()[0], 1)
        return index

    assert flat(threaded(Made(SIZE, stuck_once), stall_timeout=1)) == list(range(SIZE))
    assert "in the sample at index 13" in caplog.text
    assert "in stuck_once" in caplog.text


def test_samples_that_have_begun_are_finished_at_a_break(tmp_path):
    def make(index):
        if index >= 4:
            (tmp_path / f"begun-{index}").touch()
            wait_until((tmp_path / "go").exists)
            (tmp_path / f"ended-{index}").touch()
        return index

    loader = threaded(Made(SIZE, make), fetch_threads=3, shutdown_timeout=PATIENCE)
    batches = iter(loader)
    next(batches)
    wait_until(lambda: len(list(tmp_path.glob("begun-*"))) == 3)
    batches._workers_done_event.set()
    (tmp_path / "go").touch()
    loader.close()
    assert {path.name for path in tmp_path.glob("*-*")} == {
        f"{word}-{index}" for word in ("begun", "ended") for index in (4, 5, 6)
    }


@pytest.mark.parametrize("kind", [Made, Counting])
def test_resume_is_exact(kind):
    first, second = (threaded(kind(SIZE, int), kind=StatefulDataLoader) for _ in range(2))
    batches = iter(first)
    assert flat(itertools.islice(batches, 3)) == list(range(12))
    second.load_state_dict(first.state_dict())
    assert flat(second) == flat(batches) == list(range(12, SIZE))


def test_grad_mode_reaches_the_threads():
    with torch.no_grad():
        assert flat(threaded(Made(4, lambda _: torch.is_grad_enabled()))) == [0] * 4


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"workers": 0}, "needs num_workers above 0"),
        ({"fetch_threads": 1025}, "from 0 to 1024"),
        ({"fetch_threads": True}, "from 0 to 1024"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(ValueError, match=words):
        threaded(range(4), **options)


@pytest.mark.parametrize(
    "name",
    ["kill/worker-in-sample", "kill/all-workers", "shutdown/ctrl-c-in-step", "resume/in-order"],
)
def test_scenario(runner, monkeypatch, name):
    assert outcome_with_threads(runner, monkeypatch, name) is Outcome.RECOVERED


def outcome_with_threads(runner, monkeypatch, name):
    monkeypatch.setitem(adapters.BUILT_IN, "threaded", THREADED)
    (scenario,) = scenarios.select([name], ["loader"])
    return runner.run_trial(Subject("loader", "threaded"), scenario, 0).outcome


def test_samples_that_poll_a_dropped_event_loop_get_an_error(runner, monkeypatch):
    outcome = outcome_with_threads(runner, monkeypatch, "habit/inherited-event-loop")
    assert outcome is Outcome.CLEAN_ERROR


THREADED = adapters.Adapter(
    "fixtures.fair_loaders:threaded", "torch", promises=("order", "resume"), lacks=("streams",)
)
