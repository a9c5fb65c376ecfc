import warnings

import pytest
import torch
from torch.utils.data import DataLoader, dataloader

import loaderproof
from fixtures.checks import run_python
from fixtures.datasets import Made, Tripwire


@pytest.fixture(autouse=True)
def _undone(quick_interpreters):
    yield
    loaderproof.uninstall()


def test_install_hardens_existing_loaders_and_uninstall_puts_all_back():
    before = [dict(vars(kind)) for kind in (DataLoader, dataloader._BaseDataLoaderIter)]
    loader = DataLoader(Made(6, Tripwire([3]).touch), None, num_workers=1)
    loaderproof.install(max_retries=0)
    loaderproof.install()
    assert list(loader) == list(range(6))
    assert loader.stats.respawns == 1
    loaderproof.uninstall()
    assert [dict(vars(kind)) for kind in (DataLoader, dataloader._BaseDataLoaderIter)] == before


def test_name_of_an_error_is_looked_up_when_a_loader_is_used():
    loaderproof.install(retry_on=["fixtures.datasets.Nothing"])
    with pytest.raises(ValueError, match=r"'fixtures\.datasets\.Nothing', which can't be found"):
        iter(DataLoader(range(2), num_workers=1))


def test_options_apply_but_not_to_our_own_class():
    loaderproof.install(replace_bad_samples=1)
    dataset = Made(4, lambda index: 1 // index)
    assert len(list(DataLoader(dataset))) == 4
    with pytest.raises(ZeroDivisionError):
        list(loaderproof.DataLoader(dataset))


def test_subclass_keeps_its_own_stats():
    class Counting(DataLoader):
        def __iter__(self):
            self.stats = "mine"
            return super().__iter__()

    loaderproof.install()
    assert len(list(loader := Counting(range(3), num_workers=1))) == 3
    assert loader.stats == "mine"


@pytest.mark.parametrize(
    ("options", "kind", "text"),
    [
        ({"max_retry": 1}, TypeError, "did you mean 'max_retries'"),
        ({"stall_timeout": -1}, ValueError, "stall_timeout"),
    ],
)
def test_bad_option_is_named_and_installs_nothing(options, kind, text):
    with pytest.raises(kind, match=text):
        loaderproof.install(**options)
    assert not hasattr(DataLoader, "stats")


def test_loader_with_an_engine_of_its_own_gets_one_warning():
    stateful = pytest.importorskip("torchdata.stateful_dataloader", reason="no torchdata here")

    class Own(stateful.StatefulDataLoader):
        def _get_iterator(self):
            return super()._get_iterator()

    loaderproof.install()
    loader = Own(torch.arange(3), num_workers=1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert len(list(loader) + list(loader)) == 6
    (warning,) = [str(w.message) for w in caught if w.category is RuntimeWarning]
    assert "Own is not hardened" in warning


@pytest.mark.parametrize(
    "change",
    [
        "del torch.utils.data._utils.collate.collate_tensor_fn",
        "del dataloader._sharding_worker_init_fn",
    ],
    ids=["at import", "in use"],
)
def test_torch_whose_private_names_have_changed_is_used_as_it_is(change):
    program = f"""
import torch, loaderproof
from torch.utils.data import dataloader
{change}
loader = loaderproof.DataLoader(range(3), None, num_workers=1)
print(list(loader) + list(loader), type(iter(loader)).__name__)
loader.close()
loaderproof.install()
"""
    done = run_python("-W", "always::RuntimeWarning", "-c", program)
    assert done.stdout == "[0, 1, 2, 0, 1, 2] _MultiProcessingDataLoaderIter\n", done.stderr
    assert done.stderr.count("DataLoader is not hardened: the private names of torch") == 1
    assert done.stderr.count("No DataLoader is hardened") == 1
