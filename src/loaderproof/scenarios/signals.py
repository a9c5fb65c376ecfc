"""Signals that should do no harm."""

from typing import Any

from loaderproof.faults.signals import send, storm
from loaderproof.faults.steps import after_batch, at, in_checkpoint, in_sample, scenario
from loaderproof.faults.targets import Target
from loaderproof.faults.waits import AWAIT_QUIET, pause
from loaderproof.model.schedule import Scenario

_WHOM = {
    "trainer": "the trainer",
    "workers": "the workers",
    "group": "the whole job",
    "shm-manager": "torch_shm_manager",
}


def _storm(signal: str, target: Target, variant: str = "", **workload: Any) -> Scenario:
    details = {"": "", "fs": ", file_system sharing", "persistent": ", persistent workers"}
    return scenario(
        "-".join(filter(None, [f"signal/{signal.lower()}-storm", target, variant])),
        f"A storm of SIG{signal} at {_WHOM[target]}{details[variant]}",
        at("start", storm(signal, target)),
        epochs=2,
        sample_seconds=0.002,
        sharing="file_system" if variant == "fs" else "file_descriptor",
        persistent=variant == "persistent",
        # SIGCHLD is left to the loader. Unhandled, the others would be fatal or unnoticed.
        handles=() if signal == "CHLD" else (f"SIG{signal}",),
        **workload,
    )


SCENARIOS = (
    _storm("CHLD", "trainer"),
    _storm("CHLD", "trainer", "fs"),
    _storm("CHLD", "group", "persistent"),
    _storm("USR1", "trainer"),
    _storm("USR1", "workers"),
    _storm("USR1", "group", "fs"),
    _storm("ALRM", "trainer", payload="bytes", sample_bytes=256 * 1024),
    _storm("ALRM", "workers", "fs"),
    _storm("ALRM", "group", "persistent"),
    _storm("WINCH", "group"),
    _storm("WINCH", "workers", "persistent", payload="bytes", sample_bytes=256 * 1024),
    _storm("WINCH", "shm-manager", "fs"),
    scenario(
        "signal/job-stopped",
        "The whole job is stopped for 3 s while the trainer waits",
        in_sample(21, AWAIT_QUIET, send("STOP", "group"), pause(3), send("CONT", "group")),
        random=True,
    ),
    scenario(
        "signal/job-stopped-past-timeout",
        "The whole job is stopped for longer than the loader's timeout",
        in_sample(21, AWAIT_QUIET, send("STOP", "group"), pause(5.5), send("CONT", "group")),
        timeout=5,
    ),
    scenario(
        "signal/term-in-checkpoint",
        "SIGTERM reaches the whole job while the trainer, which handles it, saves",
        in_checkpoint(5, AWAIT_QUIET, send("TERM", "group"), AWAIT_QUIET),
        handles=("SIGTERM",),
        random=True,
    ),
    scenario(
        "signal/usr1-in-checkpoint",
        "SIGUSR1 reaches the whole job, persistent workers too, while the trainer saves",
        in_checkpoint(24, AWAIT_QUIET, send("USR1", "group"), AWAIT_QUIET),
        handles=("SIGUSR1",),
        persistent=True,
        epochs=2,
    ),
    scenario(
        "signal/usr1-job-forkserver",
        "SIGUSR1, which the trainer handles, reaches the whole job under forkserver",
        after_batch(5, AWAIT_QUIET, send("USR1", "group")),
        handles=("SIGUSR1",),
        start_method="forkserver",
    ),
)
