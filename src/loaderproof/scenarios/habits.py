"""Datasets that do what real ones do: hold locks, write files, start children and use threads."""

from loaderproof.faults.expectations import MemoryBound
from loaderproof.faults.signals import CTRL_C, kill
from loaderproof.faults.steps import at, in_sample, scenario
from loaderproof.faults.waits import (
    AWAIT_QUIET,
    AwaitInterrupted,
    AwaitStuck,
    Release,
    ReleaseStuck,
    StayStuck,
    pause,
)
from loaderproof.model.action import Point, Step

_MIB = 1 << 20
_FRAGILE = ("cache-file", "temp-file", "command")


def _busy_at(point: Point) -> tuple[Step, Step]:
    """A worker is in the batch after the third, which needs 1.5 s more from that point on."""
    return in_sample(13, StayStuck()), at(
        point, AwaitStuck(), Release(), pause(1.5), ReleaseStuck()
    )


SCENARIOS = (
    scenario(
        "habit/aliased-arrays",
        "Input and target are one array, and the trainer changes the input",
        habits=("aliased-arrays",),
        batches=6,
    ),
    scenario(
        "habit/odd-layouts",
        "Batches hold transposed, reversed, broadcast and big-endian NumPy arrays",
        habits=("odd-layouts",),
        batches=6,
    ),
    scenario(
        "habit/threaded-collate",
        "The collate function stacks its fields on a pool of threads",
        habits=("threaded-collate",),
        batches=12,
    ),
    scenario(
        "habit/nested-loader",
        "A worker runs a loader of its own",
        habits=("nested-loader",),
        batches=8,
    ),
    scenario(
        "habit/shared-tensors",
        "Persistent workers read the epoch from a shared tensor, and call share_memory_()",
        habits=("shared-counter", "shared-batch"),
        persistent=True,
        epochs=2,
        batches=8,
    ),
    scenario(
        "habit/helper-terminated",
        "The trainer handles SIGTERM, and the dataset ends a helper with that signal",
        habits=("helper",),
        handles=("SIGTERM",),
        batches=4,
    ),
    scenario(
        "habit/odd-error",
        "A sample raises an error that has a cycle, holds a lock and can't be rebuilt",
        habits=("odd-error",),
        batches=4,
        recoverable=False,
    ),
    scenario(
        "habit/inherited-event-loop",
        "Samples poll an event loop whose thread the fork has dropped",
        habits=("inherited-event-loop",),
        workers=1,
        recoverable=False,
    ),
    scenario(
        "habit/break-in-sample",
        "The loop is left while a sample has a lock, a cache file and a command",
        *_busy_at("teardown"),
        habits=("file-lock", *_FRAGILE),
        workers=1,
        break_after=3,
    ),
    scenario(
        "habit/break-holding-lock",
        "The loop is left while a sample holds a shared lock, and another epoch follows",
        *_busy_at("teardown"),
        habits=("shared-lock",),
        workers=1,
        break_after=3,
        epochs=2,
        batches=6,
    ),
    scenario(
        "habit/break-in-stream",
        "The loop is left while one stream is busy and one is idle, each reading a command",
        *_busy_at("teardown"),
        habits=_FRAGILE,
        iterable=True,
        break_after=3,
    ),
    scenario(
        "habit/exit-in-sample",
        "The trainer exits while a persistent worker has a cache file and a command",
        *_busy_at("exit"),
        habits=_FRAGILE,
        persistent=True,
        break_after=3,
        exit_with_iterator=True,
    ),
    scenario(
        "habit/ctrl-c-in-sample",
        "Ctrl+C while the trainer waits for a sample that has a temporary file and a lock",
        in_sample(
            13, StayStuck(), AWAIT_QUIET, CTRL_C, AwaitInterrupted(), pause(1.5), ReleaseStuck()
        ),
        habits=("shared-lock", "temp-file"),
        workers=1,
    ),
    scenario(
        "habit/killed-holding-lock",
        "A worker is killed while it holds a lock that all workers share",
        in_sample(13, kill("self")),
        habits=("shared-lock",),
        batches=6,
        recoverable=False,
    ),
    scenario(
        "habit/killed-at-work",
        "A worker is killed that has a file lock, a command, a helper, threads and a generator",
        in_sample(21, kill("self")),
        habits=("file-lock", *_FRAGILE, "helper", "thread-pool", "event-loop", "own-generator"),
        batches=8,
    ),
    scenario(
        "habit/killed-with-hidden-state",
        "A worker is killed, and a few samples draw from a generator that no loader can see",
        in_sample(41, kill("self")),
        habits=("hidden-generator",),
    ),
    scenario(
        "habit/batches-dropped",
        "The trainer keeps 96 MiB of batches from persistent workers, and then drops them",
        at("dropped", MemoryBound(24 * _MIB)),
        keep="epoch",
        persistent=True,
        batches=96,
        sample_bytes=_MIB // 4,
    ),
)
