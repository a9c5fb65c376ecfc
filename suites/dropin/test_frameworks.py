"""In each framework, a worker that is killed in mid-epoch leaves the final weights as they were."""

import importlib.util
import json
import os
import socket
import sys

import pytest

from fixtures.checks import ROOT, run_python

pytestmark = pytest.mark.usefixtures("quick_interpreters")

SAME = [
    "lightning_fit",
    "lightning_predict",
    "lightning_subclass",
    "lightning_monitored",
    "accelerate_prepare",
    "hf_trainer",
    "datasets_streaming",
    "datasets_shuffled",
    "webdataset_plain",
]


def needs(*packages):
    missing = [name for name in packages if not importlib.util.find_spec(name)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def train(folder, names, launcher=()):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    settings = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder), "GLOO_SOCKET_IFNAME": "lo"}
    settings |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "PET_MASTER_PORT": port}
    command = [sys.executable, *launcher, ROOT / "fixtures/scripts/trainings.py", folder, *names]
    done = run_python(
        "-m", "loaderproof", "run", "--", *command, cwd=folder, env=os.environ | settings
    )
    assert done.returncode == 0, done.stderr
    assert "not hardened" not in done.stderr
    return {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}


def assert_ranks_agree(results, name):
    assert results[f"{name}.0"] == results[f"{name}.1"]
    assert results[f"{name}.0"]["killed"] == results[f"{name}.0"]["stock"]


@needs("lightning", "accelerate", "transformers", "datasets", "webdataset")
def test_frameworks(tmp_path):
    """In one interpreter, since the imports take longer than the training. DDP starts another."""
    results = train(tmp_path, [*SAME, "webdataset_shuffled", "lightning_ddp"])
    killed, stock = ({n: results[f"{n}.0"][run] for n in SAME} for run in ("killed", "stock"))
    assert killed == stock
    assert "Its stream can't be resumed" in results["webdataset_shuffled.0"]["killed"]
    assert_ranks_agree(results, "lightning_ddp")


def test_torchrun(tmp_path):
    launcher = ("-m", "torch.distributed.run", "--nproc-per-node=2")
    assert_ranks_agree(train(tmp_path, ["torchrun"], launcher), "torchrun")


@pytest.mark.costly
def test_example_survives_only_under_run():
    example = ROOT / "examples/survive_a_kill.py"
    stock = run_python(example)
    assert (stock.returncode, stock.stdout.count("final loss")) == (1, 1)
    done = run_python("-m", "loaderproof", "run", "--", sys.executable, example)
    assert "The weights are the same." in done.stdout, done.stderr
    assert done.stderr.count("was killed by SIGKILL in the sample at index 500") == 1
