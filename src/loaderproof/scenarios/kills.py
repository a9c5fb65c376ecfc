"""Processes that die or stop: workers, helpers, and the trainer itself."""

from typing import Any

from loaderproof.faults.children import ForkSleeper
from loaderproof.faults.resources import LowerLimit
from loaderproof.faults.samples import ExitWorker, HogGil, Segfault
from loaderproof.faults.signals import kill, send
from loaderproof.faults.steps import after_batch, at, in_sample, scenario
from loaderproof.faults.waits import AWAIT_QUIET, AwaitBlockedWrite, AwaitFault, Release

# Enough unread batches that are not tensors to fill any pipe or socket.
BACKLOG: dict[str, Any] = {
    "payload": "bytes",
    "custom_collate": True,
    "sample_bytes": 12_000,
    "prefetch": 12,
}
# With the reader stopped, the writer stays blocked for as long as we like.
_KILL_IN_MID_WRITE = in_sample(
    0,
    AWAIT_QUIET,
    send("STOP", "trainer"),
    Release(),
    AwaitBlockedWrite(),
    kill("writer"),
    send("CONT", "trainer"),
)

SCENARIOS = (
    scenario(
        "kill/worker-starting",
        "A worker is killed in worker_init_fn",
        at("init", kill("self")),
        random=True,
    ),
    scenario(
        "kill/worker-idle",
        "An idle worker is killed",
        after_batch(5, AWAIT_QUIET, kill("worker")),
        random=True,
    ),
    scenario(
        "kill/worker-in-sample",
        "A worker is killed inside a sample",
        in_sample(41, kill("self")),
        random=True,
    ),
    scenario(
        "kill/worker-in-sample-fs",
        "A worker is killed inside a sample, file_system sharing",
        in_sample(41, kill("self")),
        sharing="file_system",
    ),
    scenario(
        "kill/worker-in-last-batch",
        "A worker is killed inside the epoch's last sample",
        in_sample(95, kill("self")),
    ),
    scenario(
        "kill/worker-mid-write",
        "A worker is killed while it is blocked in a write",
        _KILL_IN_MID_WRITE,
        **BACKLOG,
    ),
    scenario(
        "kill/worker-mid-large-write",
        "A worker that is refused shared memory is killed half-way through sending 1 MB",
        at("start", LowerLimit("RLIMIT_FSIZE", 64 * 1024)),
        _KILL_IN_MID_WRITE,
        payload="bytes",
        sample_bytes=256 * 1024,
    ),
    scenario(
        "kill/worker-mid-write-off-main-thread",
        "A worker is killed in mid-write while a thread iterates",
        _KILL_IN_MID_WRITE,
        consumer="thread",
        **BACKLOG,
    ),
    scenario(
        "kill/worker-off-main-thread",
        "A worker is killed inside a sample while a thread iterates",
        in_sample(41, kill("self")),
        consumer="thread",
    ),
    scenario(
        "kill/worker-between-epochs",
        "A persistent worker is killed between two epochs",
        after_batch(24, AWAIT_QUIET, kill("worker")),
        persistent=True,
        epochs=2,
        random=True,
    ),
    scenario(
        "kill/all-workers",
        "Every worker is killed at once",
        after_batch(5, AWAIT_QUIET, kill("workers")),
        random=True,
    ),
    scenario(
        "kill/again-and-again",
        "Twelve kills over two epochs, with progress between them",
        *(after_batch(count, AWAIT_QUIET, kill("worker")) for count in range(3, 96, 8)),
        persistent=True,
        epochs=2,
        batches=50,
        random=True,
    ),
    scenario(
        "kill/helpers",
        "Every process of the loader's that is not a worker is killed",
        after_batch(5, AWAIT_QUIET, kill("helpers")),
        sharing="file_system",
    ),
    scenario(
        "kill/helpers-then-worker",
        "The loader's helper processes are killed, and then a worker",
        after_batch(5, AWAIT_QUIET, kill("helpers")),
        after_batch(9, AWAIT_QUIET, kill("worker")),
        random=True,
    ),
    scenario(
        "kill/helpers-forkserver",
        "The fork server and the resource tracker are killed",
        after_batch(5, AWAIT_QUIET, kill("helpers")),
        start_method="forkserver",
    ),
    scenario(
        "kill/segfault-once",
        "A sample segfaults once",
        in_sample(41, Segfault()),
        random=True,
    ),
    scenario(
        "kill/segfault-always",
        "A sample segfaults every time",
        in_sample(41, Segfault(), always=True),
        recoverable=False,
    ),
    scenario(
        "kill/exit-once",
        "A sample calls os._exit once",
        in_sample(41, ExitWorker()),
        random=True,
    ),
    scenario(
        "kill/exit-always",
        "A sample calls os._exit every time, in a persistent worker",
        in_sample(41, ExitWorker(), always=True),
        persistent=True,
        recoverable=False,
    ),
    scenario(
        "kill/worker-stopped",
        "A worker is stopped, and nobody continues it",
        in_sample(41, send("STOP", "self")),
        random=True,
    ),
    scenario(
        "kill/worker-stopped-with-timeout",
        "A worker is stopped, and the loader has a timeout",
        in_sample(41, send("STOP", "self")),
        timeout=6,
    ),
    scenario(
        "kill/trainer-workers-idle",
        "The trainer is killed while its workers are idle",
        after_batch(5, AWAIT_QUIET, kill("trainer")),
        linger=1,
    ),
    scenario(
        "kill/trainer-worker-holds-gil",
        "The trainer is killed while a worker is stuck holding the GIL",
        in_sample(21, HogGil(), AwaitFault(), AWAIT_QUIET, kill("trainer")),
        linger=1,
    ),
    scenario(
        "kill/trainer-worker-mid-write",
        "The trainer is killed while a worker is blocked in a write",
        in_sample(
            0, AWAIT_QUIET, send("STOP", "trainer"), Release(), AwaitBlockedWrite(), kill("trainer")
        ),
        linger=1,
        **BACKLOG,
    ),
    scenario(
        "kill/trainer-with-other-child",
        "The trainer dies of SIGTERM while a later fork of it lives on",
        after_batch(3, ForkSleeper()),
        after_batch(5, AWAIT_QUIET, send("TERM", "trainer")),
        persistent=True,
        linger=1,
    ),
    scenario(
        "kill/trainer-forkserver",
        "The trainer is killed under forkserver",
        after_batch(5, AWAIT_QUIET, kill("trainer")),
        start_method="forkserver",
        linger=1,
    ),
)
