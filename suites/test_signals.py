import pytest


@pytest.mark.loaderproof(loader="loaderproof:DataLoader", only="signal/*", require="recovery")
def test_loader(fault_trial):
    fault_trial.check()
