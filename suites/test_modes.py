"""The catalogue's own workloads are map-style and forked. These are the other modes."""

import pytest

STREAMED = ["kill/worker-idle", "kill/again-*", "kill/*-always", "shutdown/ctrl-c-caught*"]
PINNED = ["kill/again-*", "shutdown/ctrl-c-caught*", "shutdown/*-live-iterator", "*/iterator-*"]
SPAWNED = ["kill/trainer-worker-holds-gil", "shutdown/ctrl-c-in-worker-*"]


@pytest.mark.loaderproof(loader="fixtures.modes:streaming", only=STREAMED, require="recovery")
def test_iterable_dataset(fault_trial):
    fault_trial.check()


@pytest.mark.loaderproof(loader="fixtures.modes:spawning", only=SPAWNED, require="recovery")
@pytest.mark.costly
def test_spawn(fault_trial):
    fault_trial.check()


@pytest.mark.loaderproof(loader="fixtures.modes:pinning", only=PINNED, require="recovery")
def test_pin_memory(fault_trial):
    fault_trial.check()
