"""The commonest faults again, for streams and for workers that are no forks of the trainer.

Under spawn each worker imports torch, in the warm-up too, so those scenarios have only one.
"""

from loaderproof.faults.expectations import Deadline
from loaderproof.faults.signals import CTRL_C, kill
from loaderproof.faults.steps import in_sample, scenario
from loaderproof.faults.waits import AWAIT_QUIET, AwaitInterrupted, ReleaseStuck, StayStuck

_CTRL_C_WAITING = in_sample(
    13, StayStuck(), AWAIT_QUIET, CTRL_C, AwaitInterrupted(), ReleaseStuck(), Deadline("exit", 1)
)

SCENARIOS = (
    scenario("stream/two-epochs", "Two plain epochs of a stream", iterable=True, epochs=2),
    scenario(
        "stream/persistent-after-break",
        "Persistent workers start their streams again after a break",
        habits=("temp-file",),
        iterable=True,
        persistent=True,
        epochs=2,
        break_after=3,
    ),
    scenario(
        "stream/worker-killed",
        "A worker is killed in the middle of its stream",
        in_sample(41, kill("self")),
        habits=("recent-samples",),
        iterable=True,
        random=True,
    ),
    scenario(
        "stream/ctrl-c",
        "Ctrl+C while the trainer waits for a stream",
        _CTRL_C_WAITING,
        habits=("temp-file",),
        iterable=True,
    ),
    scenario(
        "forkserver/stream-after-break",
        "Under forkserver, a stream is left early and then read to its end",
        habits=("temp-file",),
        start_method="forkserver",
        iterable=True,
        epochs=2,
        break_after=3,
    ),
    scenario(
        "forkserver/worker-killed",
        "Under forkserver, a worker is killed inside a sample",
        in_sample(41, kill("self")),
        start_method="forkserver",
    ),
    scenario(
        "forkserver/ctrl-c",
        "Under forkserver, Ctrl+C while the trainer waits",
        _CTRL_C_WAITING,
        start_method="forkserver",
    ),
    scenario(
        "spawn/stream-after-break",
        "A spawned, persistent worker's stream is left early and then read to its end",
        habits=("shared-lock", "temp-file", "shared-counter"),
        start_method="spawn",
        workers=1,
        iterable=True,
        persistent=True,
        epochs=2,
        break_after=3,
    ),
    scenario(
        "spawn/worker-killed",
        "A spawned worker is killed inside a sample",
        in_sample(41, kill("self")),
        start_method="spawn",
        workers=1,
    ),
    scenario(
        "spawn/ctrl-c",
        "Ctrl+C while the trainer waits for a spawned worker",
        _CTRL_C_WAITING,
        start_method="spawn",
        workers=1,
    ),
)
