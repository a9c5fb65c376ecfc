"""The faults that need nothing of a workload, and so apply to an unmodified program."""

import functools

from loaderproof.model.schedule import Scenario
from loaderproof.scenarios import vocabulary
from loaderproof.scenarios.vocabulary import (
    AWAIT_FAULT,
    AWAIT_QUIET,
    CTRL_C,
    after_batch,
    at,
    in_sample,
    kill,
    pause,
    revoke_proc,
    send,
    shrink_shm,
    storm,
    worker_does,
)

ENOUGH_BATCHES = 24


def for_program(stop_at: int, batches: int, per_worker: int) -> tuple[Scenario, ...]:
    """For one that gets ``batches`` in all, and makes ``per_worker`` of them in some worker."""
    scenario = functools.partial(vocabulary.scenario, kind="command", cold=True, batches=stop_at)
    in_step = functools.partial(after_batch, max(1, min(batches // 4, 5)))
    in_batch = functools.partial(in_sample, min(per_worker, 2))
    return (
        scenario(
            "signal/chld-storm-trainer",
            "A storm of SIGCHLD at the trainer",
            after_batch(1, storm("CHLD", "trainer"), pause(0.1)),
        ),
        scenario(
            "signal/chld-storm-workers",
            "A storm of SIGCHLD at the workers",
            after_batch(1, storm("CHLD", "workers"), pause(0.1)),
        ),
        scenario(
            "signal/job-stopped",
            "The whole job is stopped for 3 s",
            in_step(send("STOP", "group"), pause(3), send("CONT", "group")),
        ),
        scenario(
            "signal/term-to-job",
            "SIGTERM reaches the whole job",
            in_step(AWAIT_QUIET, send("TERM", "group")),
        ),
        scenario(
            "kill/worker-starting", "A worker is killed in worker_init_fn", at("init", kill("self"))
        ),
        scenario(
            "kill/worker-idle", "An idle worker is killed", in_step(AWAIT_QUIET, kill("worker"))
        ),
        scenario(
            "kill/worker-in-batch",
            "A worker is killed while it makes a batch",
            in_batch(kill("self")),
        ),
        scenario(
            "kill/all-workers",
            "Every worker is killed at once",
            in_step(AWAIT_QUIET, kill("workers")),
        ),
        scenario(
            "kill/segfault-once",
            "A worker segfaults while it makes a batch",
            in_batch(worker_does("segfault")),
        ),
        scenario(
            "kill/worker-stopped",
            "A worker is stopped, and nobody continues it",
            in_batch(send("STOP", "self")),
        ),
        scenario(
            "kill/trainer-workers-idle",
            "The trainer is killed while its workers are idle",
            in_step(AWAIT_QUIET, kill("trainer")),
        ),
        scenario(
            "kill/trainer-worker-holds-gil",
            "The trainer is killed while a worker is stuck holding the GIL",
            in_batch(worker_does("hog-gil"), AWAIT_FAULT, AWAIT_QUIET, kill("trainer")),
        ),
        scenario(
            "shutdown/ctrl-c-while-forking",
            "Ctrl+C while the loader forks",
            at("fork", CTRL_C, AWAIT_QUIET),
        ),
        scenario(
            "shutdown/ctrl-c-in-worker-init",
            "Ctrl+C while a worker is starting",
            at("init", AWAIT_QUIET, CTRL_C, AWAIT_QUIET),
        ),
        scenario(
            "shutdown/ctrl-c-waiting",
            "Ctrl+C while the trainer waits for a batch",
            in_batch(AWAIT_QUIET, CTRL_C, AWAIT_QUIET),
        ),
        scenario(
            "shutdown/ctrl-c-in-step",
            "Ctrl+C during the training step",
            in_step(AWAIT_QUIET, CTRL_C, AWAIT_QUIET),
        ),
        scenario("proc/gone", "/proc is empty", in_step(revoke_proc("gone"))),
        scenario("resource/tiny-shm", "/dev/shm shrinks to one page", in_step(shrink_shm(4096))),
    )
