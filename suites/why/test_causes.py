"""Each job hangs in a known way, and ``why`` must name it. A slow one it must not call stuck."""

import contextlib
import functools
import importlib.util
import re

import psutil
import pytest

from fixtures import asking_why
from fixtures.asking_why import KNOWN_CAUSES, OURS, TORCH, TORCHDATA, await_quiet, forked_job
from fixtures.checks import wait_until
from loaderproof import scenarios
from loaderproof.linux.procfs import ProcFS
from loaderproof.model import events
from loaderproof.model.schedule import Subject
from loaderproof.why import diagnosing, frames, places, telling

IN_SAMPLE = r"Stuck: the trainer \(pid \d+\) waits for batch 3 from worker 1\.\n"
IN_SAMPLE += r"Worker 1 \(pid \d+\) is loading sample 13 and "


def await_function(pid, name):
    """A worker that wants a core may still be on its way there."""

    def is_there(worker):
        with contextlib.suppress(frames.UnreadableError, IndexError):  # a read may be torn
            return frames.stacks_of(worker.pid)[0].frames[0].function == name

    wait_until(lambda: any(map(is_there, psutil.Process(pid).children())))


def ask(pid, patience=0.2):
    proc = ProcFS()
    return diagnosing.diagnose(proc, proc.stat(pid), seconds=0.5, patience=patience)


@pytest.mark.parametrize(
    ("mode", "cause", "words"),
    [
        ("read_fifo", "pipe", r"is blocked reading the named pipe {folder}/shard"),
        ("read_socket", "socket", r"is blocked reading a socket to 127.0.0.1:{port}"),
        (
            "socket_on_a_thread",
            "socket",
            r"waits.*\nThread \d+ of worker 1 .*:{port}.*in read_socket",
        ),
        (
            "file_lock",
            "file-lock",
            r"waits for the lock on {folder}/lock.*\(pid {holder}\) holds it",
        ),
        ("polled_file_lock", "file-lock", r"waits for the lock on {folder}/lock.*{holder}\) holds"),
        (
            "trainer_holds_lock",
            "deadlock",
            r"waits for the lock .*The trainer \(pid \d+\) holds it",
        ),
        ("inherited_lock", "inherited-lock", r"waits for a lock .* through fork.*worker_init_fn"),
        ("inherited_file_lock", "inherited-lock", r"waits for the lock on {folder}/lock, which it"),
        ("shared_lock", "shared-lock", r"waits for a lock that processes share"),
        ("dropped_thread", "dropped-thread", r"waits for another thread, though its fork"),
        ("spin", "spinning", r"is spinning with the GIL"),
        ("hold_gil", "sleeping", r"waits for a signal with the GIL held"),
        ("command", "child", r"waits for a child.*'sleep' \(pid \d+\) sleeps for up to 10 min"),
    ],
)
def test_worker_its_sample_its_frame_and_what_it_waits_for(tmp_path, mode, cause, words):
    with forked_job(tmp_path, mode) as pid:
        await_quiet(pid, running=mode == "spin")
        found = ask(pid)
    known = {
        path.name: path.read_text()
        for path in map(tmp_path.joinpath, ("port", "holder"))
        if path.exists()
    }
    text = telling.tell(found)
    assert re.match(IN_SAMPLE + words.format(folder=tmp_path, **known), text, re.DOTALL), text
    assert found.cause == cause
    assert found.chain[1].frames[-1].file.endswith("hung_jobs.py")


@pytest.mark.parametrize("loader", [TORCHDATA, OURS, "loaderproof:StatefulDataLoader"])
def test_other_loaders(tmp_path, loader):
    pytest.importorskip(loader.partition(":")[0])
    with forked_job(tmp_path, "open_fifo", loader) as pid:
        await_quiet(pid)
        if loader != TORCHDATA:  # ours notes what it waits for only once the wait is long
            wait_until(lambda: places.place_of(frames.stacks_of(pid)[0].frames).batch == 3)
        text = telling.tell(ask(pid))
    assert re.match(IN_SAMPLE + r"is blocked opening the named pipe.*\n  in open_fifo ", text), text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["stream:sleep"], r"waits for batch 3 from worker 1\.\n.* is loading a batch and sleeps"),
        (["sleep", TORCH, 0], r"is loading sample 13 and sleeps for up to 10 min"),
        (["step:read_fifo"], r"is in its own code, not the loader's, and is blocked reading"),
        (["step:deadlock"], r"is in its own code.* as all its threads do.*\n  in deadlock "),
    ],
    ids=["a stream", "no workers", "the trainer's read", "the trainer's lock"],
)
def test_other_places(tmp_path, arguments, words):
    with forked_job(tmp_path, *arguments) as pid:
        await_quiet(pid)
        text = telling.tell(ask(pid))
    assert re.match(r"Stuck: the trainer \(pid \d+\) " + words, text), text


@pytest.mark.parametrize(
    "mode", ["compute", "trickle", "busy_command", "lock_of_busy_holder", "step:compute"]
)
def test_long_work_is_not_stuck_however_little_patience_there_is(tmp_path, mode):
    with forked_job(tmp_path, mode) as pid:
        await_quiet(pid, running=mode != "trickle")
        found = ask(pid)
    assert found.verdict != "stuck", telling.tell(found)
    assert found.chain[-1].cause == "working"


@pytest.mark.parametrize(("mode", "limit"), [("open_fifo", 1000), ("nap", 10000), ("spin", 2000)])
def test_wait_that_is_young_may_only_be_slow(tmp_path, mode, limit):
    with forked_job(tmp_path, mode) as pid:
        await_quiet(pid, running=mode == "spin")
        await_function(pid, mode)
        found = ask(pid, patience=1000)
    assert (found.verdict, found.overdue_after, found.chain[1].sample) == ("unknown", limit, "13")


def test_wait_is_timed_from_before_why_came(tmp_path):
    if b"se.exec_start" not in (ProcFS().read("self/sched") or b""):
        pytest.skip("this kernel does not say when a thread last ran")
    with forked_job(tmp_path, "read_fifo") as pid:
        await_quiet(pid)
        first, second = ask(pid), ask(pid)
    assert second.chain[1].seconds >= first.chain[1].seconds + second.watched_seconds - 0.2


def test_check_names_the_cause_of_each_hang(runner):
    chosen = scenarios.select(list(KNOWN_CAUSES), ["loader"])
    # One scenario for each cause, and the one in which py-spy has no /proc.
    chosen = {(KNOWN_CAUSES[s.name], s.name.startswith("proc/")): s for s in chosen}.values()
    cases = [(TORCH, scenario) for scenario in chosen]
    if importlib.util.find_spec("torchdata"):  # whose dead worker has no name to be known by
        cases += [(TORCHDATA, s) for s in chosen if KNOWN_CAUSES[s.name] == "dead"]
    work = [functools.partial(runner.run_trial, Subject("loader", who), s, 0) for who, s in cases]
    for (_, scenario), trial in zip(cases, runner.in_order(work, jobs=len(work)), strict=True):
        if not trial.history.of(events.Unavailable):
            (stall,) = trial.history.of(events.Stall)
            assert stall.cause == KNOWN_CAUSES[scenario.name], stall.why
            assert trial.findings[0].evidence[0] == stall.why


@pytest.mark.parametrize(("loader", "kind"), [(TORCH, 1), (OURS, 2), (TORCH, 3), (OURS, 8)])
def test_healthy_trial_is_not_stuck(runner, loader, kind):
    verdict, text = asking_why.ask_of_healthy_trial(runner, loader, asking_why.HEALTHY[kind])
    assert verdict != "stuck", text
