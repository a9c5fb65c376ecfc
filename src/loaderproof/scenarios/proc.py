"""/proc refuses, as the kernel really does to an ordinary user."""

from typing import Any

from loaderproof.model.schedule import Action, Scenario
from loaderproof.scenarios.vocabulary import (
    AWAIT_QUIET,
    after_batch,
    in_sample,
    kill,
    revoke_proc,
    scenario,
    send,
    trainer_does,
)


def _monitor(name: str, summary: str, fault: Action, **workload: Any) -> Scenario:
    workload = {"batches": 6, "unprivileged": True, **workload}
    return scenario(f"monitor/{name}", summary, after_batch(2, fault), kind="monitor", **workload)


SCENARIOS = (
    scenario(
        "proc/denied",
        "/proc becomes unreadable in mid-epoch",
        after_batch(5, revoke_proc("denied")),
        unprivileged=True,
        epochs=2,
    ),
    scenario(
        "proc/gone",
        "/proc becomes empty in mid-epoch",
        after_batch(5, revoke_proc("gone")),
        epochs=2,
    ),
    scenario(
        "proc/denied-then-worker-killed",
        "/proc becomes unreadable, and then a worker is killed",
        after_batch(5, revoke_proc("denied")),
        after_batch(9, AWAIT_QUIET, kill("worker")),
        unprivileged=True,
    ),
    scenario(
        "proc/gone-then-worker-stopped",
        "/proc becomes empty, and then a worker is stopped",
        after_batch(2, revoke_proc("gone")),
        in_sample(81, send("STOP", "self")),
    ),
    _monitor("zombie-child", "A child is a zombie", trainer_does("zombie-child")),
    _monitor("exiting-child", "A child is half-way through exiting", trainer_does("exiting-child")),
    _monitor("undumpable-child", "A child is not dumpable", trainer_does("undumpable-child")),
    _monitor(
        "oddly-named-child",
        "A child's name holds brackets, a newline and invalid UTF-8",
        trainer_does("oddly-named-child"),
        unprivileged=False,
    ),
    _monitor(
        "children-come-and-go",
        "Processes start and end while the monitor reads",
        trainer_does("churn"),
        batches=40,
    ),
    _monitor("hidepid-1", "/proc is mounted with hidepid=1", revoke_proc("hidepid=1")),
    _monitor("hidepid-2", "/proc is mounted with hidepid=2", revoke_proc("hidepid=2")),
    _monitor("proc-denied", "/proc becomes unreadable", revoke_proc("denied")),
    _monitor("proc-gone", "/proc becomes empty", revoke_proc("gone"), unprivileged=False),
)
