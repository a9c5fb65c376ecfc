"""What the monitor, at one sample a second, costs a training loop that is bound by Python.

A machine's speed drifts by far more than the 1% in question. So the loop also times itself: every
gap between two of its turns that is much longer than a turn is time that it has lost, to the GIL,
to the scheduler or to a lock in the kernel.
"""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import psutil
import torch

from bench import usage
from bench.readings import Figures
from bench.workloads import WORKLOADS
from loaderproof import DataLoader, Monitor

_TURNS, _TIMES_AS_LONG = 2, 2
_GAP_SECONDS = 30e-6
_STEP_SECONDS = 0.01
# The sleepers end when their input does. Their parent is no descendant of ours once it is orphaned.
_CROWD = """
import os, sys
if os.fork() == 0:
    for _ in range(int(sys.argv[2])):
        os.posix_spawn(sys.argv[1], ["cat"], {}, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
    os.close(1)
    for _ in range(int(sys.argv[2])):
        os.wait()
"""


@contextlib.contextmanager
def _crowd(size: int) -> Iterator[None]:
    command = [sys.executable, "-S", "-c", _CROWD, shutil.which("cat") or "cat", str(size)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as starter:
        assert starter.stdout is not None
        starter.stdout.read()
        yield


def _train(batches: Iterator[object], seconds: float) -> tuple[float, float]:
    """Turns a second, and the share of the time that was lost in gaps."""
    clock, turns, lost = time.perf_counter, 0, 0.0
    began = last = clock()
    while last < began + seconds:
        next(batches)
        step_end = last + _STEP_SECONDS
        while last < step_end:
            now = clock()
            if now - last > _GAP_SECONDS:
                lost += now - last
            last, turns = now, turns + 1
    return turns / (last - began), lost / (last - began)


def _helper_cpu_seconds() -> float:
    (helper,) = (child for child in psutil.Process().children() if child.name() == "lp_monitor")
    return usage.cpu_seconds_of(helper)


def _steady_cost(monitor: Monitor, batches: Iterator[object], seconds: float) -> float:
    """The helper's share of a core, once its first samples are behind it."""
    while monitor.summary()["samples"] < 2:
        _train(batches, 0.1)
    before = _helper_cpu_seconds()
    _train(batches, seconds)
    return (_helper_cpu_seconds() - before) / seconds


def measure(seconds: float, workers: int, ballast_gb: float, bystanders: int) -> Figures:
    torch.set_num_threads(1)
    ballast = torch.ones(int(ballast_gb * 1e9), dtype=torch.uint8)
    tiny, span = WORKLOADS["tiny"], max(round(2 * seconds), 1)
    alone, watched, costs = [], [], []
    with _crowd(bystanders), tempfile.TemporaryDirectory() as folder:
        batches = iter(DataLoader(tiny.dataset(), tiny.batch_size, num_workers=workers))
        for _ in range(8 * workers):
            next(batches)
        for turn in range(_TURNS):
            alone.append(_train(batches, span))
            # Its start and its first pass over the memory count too, far more than in a real run.
            with Monitor(log=os.path.join(folder, "log")) as monitor:
                watched.append(_train(batches, span))
                costs.append(_helper_cpu_seconds())
                if turn == _TURNS - 1:
                    later = _steady_cost(monitor, batches, _TIMES_AS_LONG * span)
            if monitor.summary()["workers_max"] != workers:
                raise RuntimeError(f"the monitor did not see the workers: {monitor.summary()}")
        del batches, ballast

    def change(position: int) -> tuple[float, float]:
        before, after = (statistics.fmean(r[position] for r in runs) for runs in (alone, watched))
        return before, after

    (speed, watched_speed), (lost, watched_lost) = change(0), change(1)
    return {
        "% of the loop's time lost": 100 * (watched_lost - lost),
        "speed / unwatched": watched_speed / speed,
        "helper's CPU % of a core": 100 * statistics.fmean(costs) / span,
        "the same, once it has started": 100 * later,
    }
