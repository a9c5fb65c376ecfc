"""Ctrl+C at every stage, and loops that end early."""

from loaderproof.faults.children import ForkAndExit
from loaderproof.faults.expectations import Deadline
from loaderproof.faults.interrupts import InterruptOpenings
from loaderproof.faults.signals import CTRL_C
from loaderproof.faults.steps import after_batch, at, in_sample, scenario
from loaderproof.faults.waits import (
    AWAIT_QUIET,
    AwaitInterrupted,
    AwaitStuck,
    AwaitTrainerBlocked,
    Release,
    ReleaseStuck,
    StayStuck,
)
from loaderproof.model.action import Step

_PROMPTLY = Deadline("exit", 1)
# In the fourth batch, which is being prefetched when the trainer has three.
_SLOW_SAMPLE = in_sample(13, StayStuck())

SCENARIOS = (
    scenario(
        "shutdown/ctrl-c-while-forking",
        "Ctrl+C while the loader forks",
        at("fork", CTRL_C, _PROMPTLY),
    ),
    scenario(
        "shutdown/ctrl-c-while-forking-threaded",
        "Ctrl+C while the loader forks, in a trainer with another thread",
        at("fork", CTRL_C, AWAIT_QUIET, _PROMPTLY),
        idle_thread=True,
    ),
    scenario(
        "shutdown/ctrl-c-in-worker-init",
        "Ctrl+C while a worker is starting",
        at("init", StayStuck(), AWAIT_QUIET, CTRL_C, _PROMPTLY),
    ),
    scenario(
        "shutdown/ctrl-c-waiting",
        "Ctrl+C while the trainer waits for a slow sample",
        in_sample(13, StayStuck(), AWAIT_QUIET, CTRL_C, _PROMPTLY),
        cold=True,
    ),
    scenario(
        "shutdown/ctrl-c-in-step",
        "Ctrl+C during the training step",
        after_batch(5, CTRL_C, _PROMPTLY),
        cold=True,
    ),
    scenario(
        "shutdown/ctrl-c-in-step-persistent",
        "Ctrl+C during the training step, with persistent workers",
        after_batch(30, CTRL_C, _PROMPTLY),
        persistent=True,
        epochs=2,
    ),
    scenario(
        "shutdown/ctrl-c-twice",
        "A second Ctrl+C while the first is being dealt with",
        _SLOW_SAMPLE,
        after_batch(
            3, AwaitStuck(), CTRL_C, AwaitInterrupted(), AwaitTrainerBlocked(), CTRL_C, _PROMPTLY
        ),
        cold=True,
    ),
    scenario(
        "shutdown/ctrl-c-in-teardown",
        "Ctrl+C while a dropped iterator waits for a busy worker",
        _SLOW_SAMPLE,
        at("teardown", AwaitStuck(), Release(), AwaitTrainerBlocked(), CTRL_C, _PROMPTLY),
        break_after=3,
    ),
    scenario(
        "shutdown/ctrl-c-at-exit",
        "Ctrl+C while the interpreter exits with a live iterator and a busy worker",
        _SLOW_SAMPLE,
        at("exit", AwaitStuck(), Release(), AwaitTrainerBlocked(), CTRL_C, _PROMPTLY),
        break_after=3,
        exit_with_iterator=True,
        cold=True,
    ),
    scenario(
        "shutdown/ctrl-c-prefetch-thread",
        "Ctrl+C while a daemon thread iterates, and stderr is slow",
        after_batch(5, CTRL_C, Deadline("exit", 3)),
        consumer="prefetch",
        payload="many-tensors",
        sample_bytes=3200,
        batches=5000,
        slow_stderr=True,
        cold=True,
    ),
    scenario(
        "shutdown/ctrl-c-caught",
        "Ctrl+C is caught, and another epoch follows",
        in_sample(13, StayStuck(), AWAIT_QUIET, CTRL_C, AwaitInterrupted(), ReleaseStuck()),
        catches_interrupt=True,
        epochs=2,
    ),
    scenario(
        "shutdown/ctrl-c-caught-persistent",
        "Ctrl+C is caught, and the same workers are asked for another epoch",
        after_batch(5, AWAIT_QUIET, CTRL_C),
        catches_interrupt=True,
        persistent=True,
        epochs=2,
    ),
    scenario(
        "shutdown/ctrl-c-as-descriptors-open",
        "In each of 16 epochs, Ctrl+C comes just as another descriptor has been opened",
        Step("epoch", None, (InterruptOpenings(),), always=True),
        catches_interrupt=True,
        epochs=16,
        batches=4,
    ),
    scenario(
        "shutdown/break-on-slow-sample",
        "The loop is left while a worker is inside a slow sample",
        _SLOW_SAMPLE,
        at("teardown", AwaitStuck(), Deadline("done", 2)),
        break_after=3,
    ),
    scenario(
        "shutdown/exit-with-live-iterator",
        "The trainer exits with a live iterator that has fewer batches than workers",
        workers=4,
        batches=3,
        break_after=1,
        exit_with_iterator=True,
        cold=True,
    ),
    scenario(
        "shutdown/exit-worker-ignores-term",
        "The trainer exits with a live iterator whose workers handle SIGTERM",
        workers_ignore_term=True,
        break_after=3,
        exit_with_iterator=True,
    ),
    scenario(
        "shutdown/break-worker-ignores-term",
        "The loop is left while a worker that handles SIGTERM is stuck inside a sample",
        _SLOW_SAMPLE,
        at("teardown", AwaitStuck(), Deadline("done", 2)),
        workers_ignore_term=True,
        break_after=3,
    ),
    scenario(
        "shutdown/iterator-inherited-by-fork",
        "A fork of the trainer inherits the iterator, and exits",
        after_batch(5, ForkAndExit()),
    ),
    scenario(
        "shutdown/300-recreations",
        "A loader is made, used for one batch and dropped, 300 times",
        recreate=True,
        epochs=300,
        break_after=1,
    ),
)
