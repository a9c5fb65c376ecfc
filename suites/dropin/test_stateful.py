"""torchdata's StatefulDataLoader under ``install``, and ours in frameworks and under torchrun."""

import importlib.util
import os
import sys

import pytest
import torch

import loaderproof
from fixtures import datasets, resumable
from fixtures.checks import ROOT, assert_same, run_python
from fixtures.resumable import Case, seen, train
from fixtures.scripts import resumptions

pytestmark = pytest.mark.usefixtures("quick_interpreters")
SCRIPT = ROOT / "fixtures/scripts/resumptions.py"


@pytest.fixture
def torchdatas():
    module = pytest.importorskip("torchdata.stateful_dataloader", reason="no torchdata here")
    yield module.StatefulDataLoader
    loaderproof.uninstall()


def seeded(case, kind, **more):
    torch.manual_seed(5)  # torchdata seeds its sampler as the loader is made
    return case.loader(kind, **more)


@pytest.mark.parametrize(
    "case",
    [
        Case(resumable.Augmented, "shuffled"),
        Case(resumable.HoldsGenerators, "weighted", workers=0),
        Case(resumable.Plain, "counting", workers=0),
        Case(resumable.SavedStream, persistent=True),
    ],
    ids=lambda case: case.dataset.__name__,
)
def test_torchdatas_loader_gives_the_same_and_resumes_exactly(torchdatas, case, caplog):
    stock = seen(train(seeded(case, torchdatas)))
    loaderproof.install()
    steps = list(train(seeded(case, torchdatas)))
    assert seen(steps) == stock
    edge = [step for step, _ in steps].index("end")
    for cut in (edge - 1, edge, edge + 3):
        assert seen(train(case.loader(torchdatas), steps[cut][1])) == seen(steps[cut + 1 :])
    assert caplog.messages == []


def test_torchdatas_loader_survives_a_death(torchdatas):
    def loader(tripwire):
        generator = torch.Generator().manual_seed(0)
        dataset = datasets.Augmented(12, tripwire)
        return torchdatas(dataset, 2, num_workers=2, generator=generator)

    expected = list(loader(None))
    loaderproof.install()
    assert_same(list(hardened := loader(datasets.Tripwire([7]))), expected)
    assert hardened.stats.respawns == 1


@pytest.mark.parametrize(
    ("case", "every"),
    [
        (Case(resumable.Plain, "shuffled", workers=0), 1),
        (Case(resumable.CountsAndSaves, "shuffled"), 2),
        (Case(resumable.OwnIterator), 2),
        (Case(resumable.OwnIterator, workers=0), 1),
        (Case(resumable.CountsLaps), 1),
    ],
)
def test_state_that_torchdata_stored_is_taken_up(torchdatas, case, every):
    def indices(steps):
        return [[sample[0] for sample in step[0]] for step in seen(steps) if step != "end"]

    steps = list(train(seeded(case, torchdatas, snapshot_every_n_steps=every)))
    loaderproof.install()
    for cut in (4, [step for step, _ in steps].index("end")):
        again = list(train(case.loader(torchdatas), steps[cut][1]))
        assert indices(again) == indices(steps[cut + 1 :])
        assert "loaderproof" in again[1][1][1]
        assert indices(train(case.loader(torchdatas), again[1][1])) == indices(again)


def test_run_hardens_a_later_import_and_names_what_it_left(torchdatas):
    script = (
        "import torchdata.nodes, torchdata.stateful_dataloader as module\n"
        "print(list(module.StatefulDataLoader([0]).state_dict())[0])"
    )
    done = run_python("-m", "loaderproof", "run", "--", sys.executable, "-c", script)
    assert done.stdout == "loaderproof\n"
    assert done.stderr.endswith("loaderproof did not harden: torchdata.nodes (it was imported).\n")


@pytest.mark.costly
def test_frameworks(torchdatas, tmp_path):
    """In one interpreter, since the imports take longer than the training."""
    for name in ("lightning", "accelerate", "datasets"):
        if not importlib.util.find_spec(name):
            pytest.skip(f"no {name} here")
    settings = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    done = run_python(
        SCRIPT, "lightning,hugging_face,accelerate", tmp_path, env=settings, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert "does not resume exactly" not in done.stderr


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_distributed_checkpoint_from_one_rank_to_two_and_back(tmp_path):
    import torch.distributed.checkpoint as dcp

    first, last = resumptions.distributed_loader(1, 0), resumptions.distributed_loader(1, 0)
    trained = resumptions.take(first, 3)
    dcp.save({"loader": first}, checkpoint_id=tmp_path / "one")
    launcher = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
    command = (*launcher, "--nproc-per-node=2", SCRIPT, "ranks", tmp_path)
    done = run_python(*command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("random draws in them will differ") == 2  # once for each rank
    trained += torch.load(tmp_path / "taken0") + torch.load(tmp_path / "taken1")
    dcp.load({"loader": last}, checkpoint_id=tmp_path / "two")
    assert sorted(map(int, trained + resumptions.take(last))) == list(range(41))
