import pytest


@pytest.mark.loaderproof(loader="loaderproof:DataLoader", only="shutdown/*", require="recovery")
def test_loader(fault_trial):
    fault_trial.check()
