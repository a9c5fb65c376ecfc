"""The faults that need nothing of a workload, and so apply to an unmodified program.

For a command, the point "sample" counts a worker's batches.
"""

import functools

from loaderproof.faults.proc import RevokeProc
from loaderproof.faults.resources import ShrinkShm
from loaderproof.faults.samples import HogGil, Segfault
from loaderproof.faults.signals import CTRL_C, kill, send, storm
from loaderproof.faults.steps import after_batch, at, in_sample, scenario
from loaderproof.faults.waits import AWAIT_QUIET, AwaitFault, pause

_scenario = functools.partial(scenario, kind="command", cold=True)

SCENARIOS = (
    _scenario(
        "signal/chld-storm-trainer",
        "A storm of SIGCHLD at the trainer",
        after_batch(1, storm("CHLD", "trainer"), pause(0.1)),
    ),
    _scenario(
        "signal/chld-storm-workers",
        "A storm of SIGCHLD at the workers",
        after_batch(1, storm("CHLD", "workers"), pause(0.1)),
    ),
    _scenario(
        "signal/job-stopped",
        "The whole job is stopped for 3 s",
        after_batch(5, send("STOP", "group"), pause(3), send("CONT", "group")),
    ),
    _scenario(
        "signal/term-to-job",
        "SIGTERM reaches the whole job",
        after_batch(5, AWAIT_QUIET, send("TERM", "group")),
    ),
    _scenario(
        "kill/worker-starting", "A worker is killed in worker_init_fn", at("init", kill("self"))
    ),
    _scenario(
        "kill/worker-idle", "An idle worker is killed", after_batch(5, AWAIT_QUIET, kill("worker"))
    ),
    _scenario(
        "kill/worker-in-batch",
        "A worker is killed while it makes a batch",
        in_sample(2, kill("self")),
    ),
    _scenario(
        "kill/all-workers",
        "Every worker is killed at once",
        after_batch(5, AWAIT_QUIET, kill("workers")),
    ),
    _scenario(
        "kill/segfault-once",
        "A worker segfaults while it makes a batch",
        in_sample(2, Segfault()),
    ),
    _scenario(
        "kill/worker-stopped",
        "A worker is stopped, and nobody continues it",
        in_sample(2, send("STOP", "self")),
    ),
    _scenario(
        "kill/trainer-workers-idle",
        "The trainer is killed while its workers are idle",
        after_batch(5, AWAIT_QUIET, kill("trainer")),
    ),
    _scenario(
        "kill/trainer-worker-holds-gil",
        "The trainer is killed while a worker is stuck holding the GIL",
        in_sample(2, HogGil(), AwaitFault(), AWAIT_QUIET, kill("trainer")),
    ),
    _scenario(
        "shutdown/ctrl-c-while-forking",
        "Ctrl+C while the loader forks",
        at("fork", CTRL_C, AWAIT_QUIET),
    ),
    _scenario(
        "shutdown/ctrl-c-in-worker-init",
        "Ctrl+C while a worker is starting",
        at("init", AWAIT_QUIET, CTRL_C, AWAIT_QUIET),
    ),
    _scenario(
        "shutdown/ctrl-c-waiting",
        "Ctrl+C while the trainer waits for a batch",
        in_sample(2, AWAIT_QUIET, CTRL_C, AWAIT_QUIET),
    ),
    _scenario(
        "shutdown/ctrl-c-in-step",
        "Ctrl+C during the training step",
        after_batch(5, AWAIT_QUIET, CTRL_C, AWAIT_QUIET),
    ),
    _scenario("proc/gone", "/proc is empty", after_batch(5, RevokeProc("gone"))),
    _scenario("resource/tiny-shm", "/dev/shm shrinks to one page", after_batch(5, ShrinkShm(4096))),
)
