import pytest


@pytest.mark.loaderproof(loader="loaderproof:DataLoader", only="proc/*", require="recovery")
def test_loader(fault_trial):
    fault_trial.check()


@pytest.mark.loaderproof(monitor="loaderproof:Monitor", require="recovery")
def test_monitor(fault_trial):
    fault_trial.check()
