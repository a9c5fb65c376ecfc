"""The server from which forkserver workers are started."""

import multiprocessing
import os
import signal
from multiprocessing import resource_tracker, shared_memory

import psutil
import pytest
import torch

from fixtures.checks import run_python, wait_until
from fixtures.spawnable import Attaching, Environment, OwnContext, parents, served
from loaderproof.loader.launch import forkserver


def test_iterators_share_one_server_and_end_only_their_own_workers(caplog):
    first, second = iter(parents()), iter(parents())
    (worker, server), (other_worker, other_server) = next(first), next(second)
    assert server == other_server != os.getpid()
    del first
    assert not psutil.pid_exists(worker)
    assert list(second) == [[other_worker, server]] * 11
    assert {parent for _, parent in parents()} == {server}
    assert caplog.messages == []


def test_stopped_server_does_not_block_recovery(caplog):
    batches = iter(parents())
    worker, server = map(psutil.Process, next(batches))
    server.suspend()
    wait_until(lambda: server.status() == psutil.STATUS_STOPPED)
    worker.kill()
    assert len(list(batches)) == 11
    assert "was killed by SIGKILL" in caplog.text


def test_stopped_server_does_not_block_an_epoch_without_batches(caplog):
    server = psutil.Process(next(iter(parents()))[1])
    server.suspend()
    wait_until(lambda: server.status() == psutil.STATUS_STOPPED)
    assert list(served([bytes(2_000_000)], sampler=[])) == []
    assert f"fork server (pid {server.pid}) was stopped" in caplog.text


def test_servers_imports_are_over_before_timeout_begins_to_count():
    forkserver._shared.end()
    batches = iter(parents())
    started = {process.pid for process in psutil.Process().children(recursive=True)}
    assert next(batches)[0] in started


def test_killed_server_is_reaped_and_replaced_once_for_all_iterators(caplog):
    iterators = [iter(parents()), iter(parents())]
    workers, (server, _) = zip(*map(next, iterators), strict=True)
    for process in list(map(psutil.Process, (server, *workers))):
        process.kill()
    successors = {list(batches)[-1][1] for batches in iterators}
    assert len(successors) == 1
    assert not psutil.pid_exists(server)
    assert caplog.text.count(f"fork server (pid {server}) was killed by SIGKILL") == 2


def test_workers_share_the_trainers_resource_tracker():
    memory = shared_memory.SharedMemory(create=True, size=1)
    try:
        memory.buf[0] = 7
        tracker = os.fstat(resource_tracker.getfd()).st_ino
        assert list(served(Attaching(memory.name))) == [[7, tracker]]
    finally:
        memory.close()
        memory.unlink()


def test_users_own_processes_are_not_shielded_from_signals():
    previous = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        list(parents())
        process = multiprocessing.get_context("forkserver").Process(
            target=signal.raise_signal, args=(signal.SIGTERM,)
        )
        process.start()
        process.join()
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert process.exitcode == -signal.SIGTERM


def test_context_with_its_own_kind_of_process_is_used():
    assert list(served(Environment(), OwnContext())) == ["OwnProcess"]


def test_dataset_with_more_tensors_than_can_be_passed_is_an_error():
    assert len(list(served([torch.ones(1) for _ in range(249)]))) == 249
    with pytest.raises(ValueError, match=r"needs 250, .* can pass 249"):
        iter(served([torch.ones(1) for _ in range(250)]))


@pytest.mark.costly
def test_script_with_a_slow_preload(tmp_path):
    """One script for all that needs a new trainer, since each costs two imports of torch."""
    (tmp_path / "slow.py").write_text("""
import os, pathlib, signal
os.kill(os.getppid(), signal.SIGINT)
pathlib.Path("go").read_text()
importer = os.getpid()
""")
    (tmp_path / "train.py").write_text("""
import multiprocessing, os, signal, sys
from loaderproof import DataLoader

class Facts(list):
    def __getitem__(self, index):
        preloaded = sys.modules["slow"].importer == os.getppid()
        return preloaded, len(sys.argv), multiprocessing.get_start_method()

def unguarded():
    return iter(DataLoader(Facts([0]), None, num_workers=1))

if __name__ == "__main__":
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload(["missing", "slow"])
    try:
        next(unguarded())
    except KeyboardInterrupt:
        print("interrupted")
    open("go", "w").close()
    print(*unguarded(), flush=True)
    if os.fork() == 0:
        sys.exit()
    os.wait()
    print(*unguarded())
    os.mkdir("unguarded")
    try:
        next(unguarded())
    except RuntimeError as error:
        print(error)
    print("exiting", file=sys.stderr)
elif os.path.exists("unguarded"):
    unguarded()
""")
    os.mkfifo(tmp_path / "go")
    many_files = ["f" * 100] * 4000  # more than one message to the server can hold
    done = run_python("-X", "dev", "train.py", *many_files, cwd=tmp_path)
    *facts, error = done.stdout.splitlines()
    assert facts == ["interrupted", *["[True, 4001, 'forkserver']"] * 2], done.stderr
    assert "exited with status 1 while starting" in error
    assert "finished its bootstrapping phase" in done.stderr
    assert "fork server" not in done.stderr
    assert done.stderr.endswith("exiting\n")  # and nothing is left unclosed
