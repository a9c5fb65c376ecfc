"""/proc refuses, as the kernel really does to an ordinary user."""

from typing import Any

from loaderproof.faults.children import Churn, OddlyNamedChild
from loaderproof.faults.proc import ExitingChild, RevokeProc, UndumpableChild, ZombieChild
from loaderproof.faults.signals import kill, send
from loaderproof.faults.steps import after_batch, in_sample, scenario
from loaderproof.faults.waits import AWAIT_QUIET
from loaderproof.model.action import Action
from loaderproof.model.schedule import Scenario


def _monitor(name: str, summary: str, fault: Action, **workload: Any) -> Scenario:
    workload = {"batches": 6, "unprivileged": True, **workload}
    return scenario(f"monitor/{name}", summary, after_batch(2, fault), kind="monitor", **workload)


SCENARIOS = (
    scenario(
        "proc/denied",
        "/proc becomes unreadable in mid-epoch",
        after_batch(5, RevokeProc("denied")),
        unprivileged=True,
        epochs=2,
    ),
    scenario(
        "proc/gone",
        "/proc becomes empty in mid-epoch",
        after_batch(5, RevokeProc("gone")),
        epochs=2,
    ),
    scenario(
        "proc/denied-then-worker-killed",
        "/proc becomes unreadable, and then a worker is killed",
        after_batch(5, RevokeProc("denied")),
        after_batch(9, AWAIT_QUIET, kill("worker")),
        unprivileged=True,
    ),
    scenario(
        "proc/gone-then-worker-stopped",
        "/proc becomes empty, and then a worker is stopped",
        after_batch(2, RevokeProc("gone")),
        in_sample(81, send("STOP", "self")),
    ),
    _monitor("zombie-child", "A child is a zombie", ZombieChild()),
    _monitor("exiting-child", "A child is half-way through exiting", ExitingChild()),
    _monitor("undumpable-child", "A child is not dumpable", UndumpableChild()),
    _monitor(
        "oddly-named-child",
        "A child's name holds brackets, a newline and invalid UTF-8",
        OddlyNamedChild(),
        unprivileged=False,
    ),
    _monitor(
        "children-come-and-go",
        "Processes start and end while the monitor reads",
        Churn(),
        batches=40,
    ),
    _monitor("hidepid-1", "/proc is mounted with hidepid=1", RevokeProc("hidepid=1")),
    _monitor("hidepid-2", "/proc is mounted with hidepid=2", RevokeProc("hidepid=2")),
    _monitor("proc-denied", "/proc becomes unreadable", RevokeProc("denied")),
    _monitor("proc-gone", "/proc becomes empty", RevokeProc("gone"), unprivileged=False),
)
