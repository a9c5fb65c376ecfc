"""Batches a second, once a loader is under way."""

import concurrent.futures
import itertools
import multiprocessing
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from bench import usage
from bench.contenders import CONTENDERS
from bench.readings import Figures, peak_pss_mb
from bench.workloads import WORKLOADS, Workload, read_every_page
from loaderproof.linux import malloc

_WARM_UP_SHARE = 0.25


def _repeat(step: Callable[[], object], seconds: float, least: int, group: int) -> int:
    """In whole groups, since workers that keep in step deliver their batches together."""
    count, end = 0, time.perf_counter() + seconds
    while count < least or time.perf_counter() < end:
        for _ in range(group):
            step()
        count += group
    return count


def _consumer(batches: Iterator[Any]) -> Callable[[], None]:
    held = None

    def step() -> None:
        nonlocal held
        held = next(batches)  # as in a for loop, the last batch lives until the next has come
        read_every_page(held)

    return step


def measure(workload: str, contender: str, seconds: float, workers: int = 2) -> Figures:
    return of_loader(CONTENDERS[contender](WORKLOADS[workload], workers), seconds, workers)


def of_loader(loader: Iterable[Any], seconds: float, workers: int, least: int = 8) -> Figures:
    """It times at least so many batches of each worker."""
    step = _consumer(iter(loader))
    _repeat(step, 0, workers, workers)
    _repeat(step, seconds * _WARM_UP_SHARE, least // 2 * workers, workers)
    tree_cpu = usage.cpu_seconds()
    cpu, began = time.process_time(), time.perf_counter()
    count = _repeat(step, seconds, least * workers, workers)
    elapsed, cpu = time.perf_counter() - began, time.process_time() - cpu
    return {
        "batches/s": count / elapsed,
        "CPU ms/batch": (usage.cpu_seconds() - tree_cpu) / count * 1e3,
        "trainer CPU ms/batch": cpu / count * 1e3,
        "peak PSS MB": peak_pss_mb(step),
    }


_forked: list[Any] = []


def _stack_alone(workload: Workload, dataset: Any, first: int) -> Callable[[], None]:
    indices = itertools.count(first)
    sample = dataset[0]
    fields = list(sample) if isinstance(sample, dict) else range(len(sample))
    buffers = {
        field: torch.stack([sample[field]] * workload.batch_size)
        for field in fields
        if isinstance(sample[field], torch.Tensor)
    }

    def step() -> None:
        samples = [dataset[index] for index in itertools.islice(indices, workload.batch_size)]
        for field, buffer in buffers.items():
            torch.stack([sample[field] for sample in samples], out=buffer)

    return step


def _limit_of_one_core(number: int) -> tuple[float, float]:
    workload, dataset, together, seconds = _forked
    torch.set_num_threads(1)
    malloc.keep_freed_memory()  # as our workers do, or they could beat the limit
    step = _stack_alone(workload, dataset, number * workload.batch_size)
    _repeat(step, seconds * _WARM_UP_SHARE, 4, 1)
    together.wait()
    cpu, began = time.process_time(), time.perf_counter()
    count = _repeat(step, seconds, 8, 1)
    return count / (time.perf_counter() - began), (time.process_time() - cpu) / count


def measure_limit(workload: str, seconds: float, workers: int = 2) -> Figures:
    """Processes that only fetch, and stack into a buffer of their own."""
    context, chosen = multiprocessing.get_context("fork"), WORKLOADS[workload]
    _forked[:] = chosen, chosen.dataset(), context.Barrier(workers), seconds
    with concurrent.futures.ProcessPoolExecutor(workers, context) as pool:
        rates, costs = zip(*pool.map(_limit_of_one_core, range(workers)), strict=True)
    return {"batches/s": sum(rates), "CPU ms/batch": sum(costs) / workers * 1e3}
