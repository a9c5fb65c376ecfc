"""The catalogue as tests. Where ci/gate runs, it covers these, and `--ignore` spares the time."""

import pytest


@pytest.mark.loaderproof(loader="loaderproof:DataLoader", require="recovery")
def test_loader(fault_trial):
    fault_trial.check()


@pytest.mark.loaderproof(monitor="loaderproof:Monitor", require="recovery")
def test_monitor(fault_trial):
    fault_trial.check()


@pytest.mark.loaderproof(
    loader="loaderproof:StatefulDataLoader", only="resume/*", require="recovery"
)
def test_stateful_loader(fault_trial):
    assert fault_trial.check() == "recovered"
