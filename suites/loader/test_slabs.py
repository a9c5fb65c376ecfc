"""Slabs are reused, and never while anyone can still see them."""

import io
import itertools
import multiprocessing
import os
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import psutil
import pytest
import torch

from fixtures.checks import PATIENCE, wait_until
from fixtures.datasets import Made, large
from loaderproof import DataLoader
from loaderproof.loader.transport import slabs


def mapped_slabs():
    return Path("/proc/self/maps").read_text().count("loaderproof-slab")


def batches_of(size, make=large, **options):
    return iter(DataLoader(Made(size, make), num_workers=1, **options))


def test_few_slabs_serve_a_long_epoch_and_none_stays():
    before = mapped_slabs()
    counts = [mapped_slabs() - before for _ in batches_of(200)]
    assert 1 <= max(counts) <= 5
    assert mapped_slabs() == before


def test_slabs_of_a_size_that_is_no_longer_needed_are_freed():
    before = mapped_slabs()
    growing = batches_of(150, lambda i: torch.zeros(int(20_000 * 1.5 ** min(i, 12))))
    counts = [mapped_slabs() - before for _ in growing]
    assert max(counts) > 8
    assert counts[-1] <= 5


def test_kept_batches_cost_no_descriptor_and_a_bounded_number_of_maps():
    batches = batches_of(600)
    kept = [next(batches)]
    descriptors = psutil.Process().num_fds()
    kept += [next(batches) for _ in range(598)]
    assert psutil.Process().num_fds() == descriptors
    assert mapped_slabs() <= slabs.MAX_SLABS
    del batches
    assert [batch.unique().tolist() for batch in kept] == [[n] for n in range(599)]


def _moved_to_shared_memory(batch):
    alias = batch.numpy()
    batch.share_memory_()
    return alias


@pytest.mark.parametrize(
    "view",
    [lambda b: b[0, 5:], lambda b: b.numpy(), torch.from_dlpack, _moved_to_shared_memory],
    ids=["slice", "numpy", "dlpack", "numpy, then shared"],
)
def test_any_view_keeps_its_slab(view):
    kept = [view(batch) for batch in batches_of(20)]
    assert [int(item.max()) for item in kept] == list(range(20))


def test_array_keeps_its_slab():
    arrays = batches_of(20, lambda i: large(i).numpy(), collate_fn=lambda samples: samples[0])
    assert [int(tail.max()) for tail in [array[5:] for array in arrays]] == list(range(20))


def test_batch_that_a_fork_inherited_is_not_overwritten():
    batches = batches_of(30)
    held = [next(batches)]
    epoch_over = multiprocessing.Event()

    def in_child():
        epoch_over.wait()
        os._exit(int(held[0].max()))

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    held.clear()
    assert sum(1 for _ in batches) == 29
    epoch_over.set()
    child.join()
    assert child.exitcode == 0


def test_batch_that_the_collate_function_kept_is_not_overwritten():
    history = []

    def collate(samples):
        history.append(torch.utils.data.default_collate(samples))
        return history[-1], history[0].max()

    assert [int(first) for _, first in batches_of(20, collate_fn=collate)] == [0] * 20


def test_batch_saves_at_its_own_size_and_can_be_sent_on():
    batch = next(batches_of(1, lambda _: torch.ones(70_001)))
    file = io.BytesIO()
    torch.save(batch, file)
    assert file.tell() < batch.nbytes + 4096
    assert torch.equal(ForkingPickler.loads(ForkingPickler.dumps(batch)), batch)


def resident_slabs(pid):
    """How many slabs of the process have more than the page with their mark."""
    return sum(
        "loaderproof-slab" in mapping.path and mapping.rss > 4096
        for mapping in psutil.Process(pid).memory_maps(grouped=False)
    )


@pytest.mark.parametrize("taken", [60, 40], ids=["whole epoch", "after a break"])
@pytest.mark.parametrize("forks", [False, True])
def test_dropped_batches_go_back_while_persistent_workers_wait(taken, forks):
    before = resident_slabs(os.getpid())
    with DataLoader(Made(60, large), num_workers=1, persistent_workers=True) as loader:
        kept = [batch for batch in itertools.islice(loader, taken) if batch.sum() >= 0]
        (worker,) = loader._iterator._workers
        assert resident_slabs(worker.pid) >= taken
        if forks:
            child = multiprocessing.get_context("fork").Process()
            child.start()
            child.join()
        del kept
        wait_until(lambda: resident_slabs(worker.pid) <= 5)
        assert resident_slabs(os.getpid()) - before <= 5
        assert [batch.unique().tolist() for batch in loader] == [[n] for n in range(60)]


def test_batch_that_a_fork_of_the_worker_inherited_is_not_overwritten():
    epoch_over, seen = multiprocessing.Event(), multiprocessing.SimpleQueue()

    def collate(samples):
        batch = torch.utils.data.default_collate(samples)
        if batch.max() == 0 and os.fork() == 0:
            epoch_over.wait(PATIENCE)
            seen.put(int(batch.max()))
            os._exit(0)
        return batch

    assert sum(1 for _ in batches_of(30, collate_fn=collate)) == 30
    epoch_over.set()
    assert seen.get() == 0


def after_using_100_mb(_):
    """The worker's pid and its anonymous memory, before and after, in a batch that needs a slab."""
    me = psutil.Process()
    before = private_mb(me)
    blocks = [bytearray(b"x") * 1_000_000 for _ in range(100)]
    del blocks
    return torch.tensor([me.pid, before, private_mb(me)]), large(0)


def private_mb(process):
    memory = process.memory_info()
    return (memory.rss - memory.shared) // 10**6


@pytest.mark.parametrize("is_tuned", [False, True])
def test_worker_keeps_freed_memory_until_it_is_idle(monkeypatch, is_tuned):
    if is_tuned:
        monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "131072")
    # A fork would inherit holes in this process's heap, which are never given back.
    options = {"persistent_workers": True, "multiprocessing_context": "spawn"}
    with DataLoader(Made(3, after_using_100_mb), None, num_workers=1, **options) as loader:
        (_, at_first, _), _, (pid, _, at_last) = (figures.tolist() for figures, _ in loader)
        assert (at_last - at_first > 80) is not is_tuned
        wait_until(lambda: private_mb(psutil.Process(pid)) - at_first < 20)
