"""spawn and forkserver. Most tests take forkserver, whose workers need not import torch."""

import multiprocessing
import os
import pickle
import signal
import socket
import sys
import tempfile
import types
from multiprocessing import spawn

import pytest
import torch

from fixtures.checks import assert_same, run_python
from fixtures.datasets import Augmented, Dealt, Made, Tripwire
from fixtures.spawnable import Shared, Unloadable, count_batches, missing_settings, served
from loaderproof import DataLoader
from loaderproof.loader.launch import interpreters, spawner, tracker


@pytest.mark.parametrize(
    ("method", "iterable"), [("spawn", False), ("forkserver", False), ("forkserver", True)]
)
def test_stream_is_the_same_as_torchs_despite_a_kill(method, iterable):
    def stream(cls, tripwire, **options):
        torch.manual_seed(0)
        dataset = Dealt(Augmented(12, tripwire)) if iterable else Augmented(12, tripwire)
        loader = cls(dataset, 2, num_workers=2, persistent_workers=True, **options)
        return list(loader) + list(loader)

    ours = stream(DataLoader, tripwire := Tripwire([9]), multiprocessing_context=method)
    assert_same(ours, stream(torch.utils.data.DataLoader, None))
    assert tripwire.is_spent


def test_replacement_gets_the_dataset_as_it_was_and_what_was_shared_stays_shared():
    dataset = Shared(Tripwire([5]))
    batches = iter(served(dataset))
    dataset.name = "changed"
    assert list(batches) == ["original"] * 8
    assert dataset.tripwire.is_spent
    assert dataset.seen.tolist() == [1] * 8
    assert dataset.calls.value >= 8


def test_dataset_that_cannot_be_pickled_raises_at_once():
    with pytest.raises((AttributeError, pickle.PicklingError), match="lambda"):
        iter(served(Made(3, lambda i: i)))


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        ((missing_settings, ()), ImportError, "only in the trainer"),
        ((os._exit, (7,)), RuntimeError, "status 7 while starting"),
        ((signal.raise_signal, (signal.SIGKILL,)), RuntimeError, "SIGKILL while starting"),
    ],
)
def test_worker_that_cannot_load_a_large_dataset_is_an_error(call, kind, text):
    with pytest.raises(kind, match=text):
        list(served([Unloadable(call), bytes(2_000_000)]))


def test_worker_that_dies_before_it_reads_the_dataset_is_an_error(tmp_path):
    (tmp_path / "train.py").write_text("""
if __name__ != "__main__":
    raise SystemExit(5)
from loaderproof import DataLoader
list(DataLoader([bytes(2_000_000)], num_workers=1, multiprocessing_context="spawn"))
""")
    assert "exited with status 5 while starting" in run_python(tmp_path / "train.py").stderr


def test_loader_works_in_a_daemonic_process():
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        assert pool.apply(count_batches, ("spawn",)) == 6


@pytest.mark.parametrize("dies_at_once", [False, True])
def test_interpreter_that_cannot_start_is_quoted_in_the_error_and_prints_nothing(
    capfd, monkeypatch, dies_at_once
):
    tracker.descriptor()
    start = multiprocessing.util.spawnv_passfds

    def start_and_outlive(*arguments):
        os.waitid(os.P_PID, pid := start(*arguments), os.WEXITED | os.WNOWAIT)
        return pid

    if dies_at_once:  # before multiprocessing has written to it
        monkeypatch.setattr(multiprocessing.util, "spawnv_passfds", start_and_outlive)
    monkeypatch.setenv("PYTHONHASHSEED", "nonsense")
    with pytest.raises(RuntimeError, match=r"(?s)while starting.*Fatal Python error.*HASHSEED"):
        list(served(range(3), "spawn"))
    assert capfd.readouterr().err == ""


def test_spawned_worker_that_fails_before_the_main_module_prints_nothing(capfd, monkeypatch):
    command = spawn.get_command_line
    monkeypatch.setattr(
        spawn, "get_command_line", lambda **kw: command(**kw | {"pipe_handle": 999})
    )
    with pytest.raises(RuntimeError, match=r"(?s)while starting.*Bad file descriptor"):
        list(served(range(3), "spawn"))
    assert capfd.readouterr().err == ""


def test_new_interpreter_gets_its_stderr_back_and_writes_no_file_to_find_tmpdir(capfd, monkeypatch):
    monkeypatch.setenv("TMPDIR", tempfile.gettempdir())
    monkeypatch.setenv("PYTHONWARNINGS", "nonsense")
    program = "import sys, tempfile; print('later', tempfile.tempdir, file=sys.stderr)"
    with interpreters.started_quietly(interpreters.READY, imports_torch=True) as output:
        python = os.fsencode(sys.executable)
        os.waitpid(multiprocessing.util.spawnv_passfds(python, [python, "-c", program], []), 0)
    output.close()
    early, later = capfd.readouterr().err.splitlines()
    assert ("Invalid -W option" in early, later) == (True, f"later {tempfile.gettempdir()}")


@pytest.mark.parametrize("claimed", [os.getppid(), 1 << 40, None], ids=["parent", "id", "none"])
def test_process_that_is_not_our_child_is_never_signalled(monkeypatch, claimed):
    """Such a context is left to torch. This is the guard behind that."""
    armed = []
    monkeypatch.setattr(spawner.lifeline, "arm", lambda _, pid: armed.append(pid))
    process = type("Claiming", (), {"pid": claimed, "start": int})()
    context = types.SimpleNamespace(get_start_method=lambda: "spawn", Process=lambda **_: process)
    launcher = spawner.Spawner(types.SimpleNamespace(file=None, workers=1), context)
    near, far = socket.socketpair()
    with near, far:
        assert (launcher.launch(0, (near, far), ()).pid, armed) == (None, [])
