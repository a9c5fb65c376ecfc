"""What is not a defect is not reported as one, and what proves nothing is not a pass."""

import contextlib
import functools
import os
import re

import pytest
import torch

from loaderproof import scenarios
from loaderproof.faults.resources import FillDescriptors, LowerLimit
from loaderproof.faults.signals import kill
from loaderproof.faults.steps import after_batch, at, in_sample, scenario
from loaderproof.faults.waits import AwaitStuck
from loaderproof.harness.runner import Runner
from loaderproof.model import events
from loaderproof.model.schedule import Subject
from loaderproof.model.verdict import Outcome
from loaderproof.report import scorecard

OURS = Subject("loader", "loaderproof:DataLoader")
TORCH = Subject("loader", "torch.utils.data:DataLoader")


def run(runner, subject, name):
    if isinstance(subject, str):
        subject = Subject("loader", f"fixtures.fair_loaders:{subject}")
    return runner.run(subject, *scenarios.select([name], [subject.kind]), [0])


def test_prompt_clean_error_is_safe_but_is_no_recovery(runner):
    result = run(runner, "gives_up_at_once", "kill/worker-in-sample")
    assert result.outcome is Outcome.CLEAN_ERROR
    assert not result.failures("safety")
    assert result.failures("recovery")


@pytest.mark.parametrize(
    "name",
    [
        "kill/worker-starting",
        "kill/worker-idle",
        "kill/segfault-once",
        "kill/helpers",
        "signal/usr1-storm-workers",
        "resource/fork-without-descriptors",
        "shutdown/ctrl-c-while-forking",
        "shutdown/break-on-slow-sample",
    ],
)
def test_missing_target_is_not_applicable(runner, name):
    assert run(runner, "in_process", name).outcome is Outcome.NOT_APPLICABLE


def test_stream_that_differs_anyway_is_not_compared(runner):
    assert run(runner, "shuffles_by_entropy", "kill/worker-idle").outcome is Outcome.RECOVERED


def test_resource_tracker_that_a_fork_of_the_trainer_keeps_alive_is_no_leak(runner):
    """No loader can help it: this one starts nothing else."""
    result = run(runner, "starts_resource_tracker", "kill/trainer-with-other-child")
    assert result.outcome is Outcome.RECOVERED


def test_what_comes_right_late_is_slow_and_is_shown_with_its_time(runner):
    cases = [
        ("waits_three_seconds", "shutdown/break-on-slow-sample", 2, "to get past the loader"),
        ("pauses_for_ten_seconds", "data/batches-kept", 7, "no progress"),
        ("has_a_helper_that_leaves_late", "data/batches-kept", 3, "processes and threads stayed"),
    ]
    work = [functools.partial(run, runner, subject, name) for subject, name, _, _ in cases]
    for result, (_, _, prompt, words) in zip(runner.in_order(work, 2), cases, strict=True):
        (finding,) = result.worst.findings
        assert finding.outcome is Outcome.SLOW
        assert finding.seconds > prompt
        assert words in finding.summary
        assert re.fullmatch(r"slow \(\d+\.\d s\)", scorecard.label(result))
        assert not result.failures("safety") + result.failures("recovery")


@pytest.mark.parametrize(
    ("subject", "name"),
    [
        ("removes_its_file_at_exit", "data/two-epochs"),
        ("has_a_standing_helper", "kill/helpers"),
        ("leaves_a_semaphore_to_the_tracker", "kill/trainer-workers-idle"),
    ],
)
def test_what_python_tidies_up_or_the_fault_itself_leaves_is_no_finding(runner, subject, name):
    assert run(runner, subject, name).worst.findings == ()


def test_files_that_pile_up_are_a_leak_although_exit_removes_them(runner):
    subject = Subject("loader", "fixtures.fair_loaders:removes_its_file_at_exit")
    often = scenario("test/often", "", recreate=True, epochs=100, batches=1, linger=0.1)
    (finding,) = runner.run_trial(subject, often, 0).findings
    assert finding.summary == "temp files: 100 left after the loop"


@pytest.mark.parametrize(
    "step",
    [
        in_sample(10_000, kill("self")),
        after_batch(2, AwaitStuck(), kill("worker")),
        at("start", LowerLimit("RLIMIT_NOFILE", 4200), FillDescriptors()),
    ],
    ids=["point never reached", "condition never met", "shortage not reached"],
)
def test_fault_that_does_not_land_is_unknown(runner, step):
    result = runner.run(OURS, scenario("test/miss", "Misses", step), [0])
    assert result.outcome is Outcome.UNKNOWN
    assert "did not land" in result.worst.findings[0].summary


def test_without_namespaces_mount_faults_are_unknown_and_the_rest_runs():
    with contextlib.closing(Runner(namespaces=False)) as runner:
        unknown = run(runner, OURS, "resource/tiny-shm")
        assert unknown.outcome is Outcome.UNKNOWN
        assert "namespaces" in unknown.worst.findings[0].summary
        assert run(runner, OURS, "kill/worker-idle").outcome is Outcome.RECOVERED
        leaky = Subject("loader", "fixtures.broken_loaders:leaks_shm_file")
        (leak,) = run(runner, leaky, "data/two-epochs").worst.findings
    assert (leak.outcome, leak.kind) == (Outcome.LEAK, "shared memory")
    # Under --ipc=host a stranger can have the same pid, so the harness must leave the files there.
    for path in leak.evidence:
        assert re.fullmatch(r"/dev/shm/torch_\d+_[a-z0-9_]{8}", path)  # as the fixture names them
        os.unlink(path)


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("signal/term-in-checkpoint", Outcome.ABORT),
        ("kill/worker-mid-write-off-main-thread", Outcome.HANG),
        ("kill/trainer-worker-mid-write", Outcome.LEAK),
        ("kill/trainer-workers-idle", Outcome.SLOW),
        ("shutdown/ctrl-c-while-forking", Outcome.LOST_INTERRUPT),
    ],
)
def test_torch_is_judged_as_it_is_known_to_behave(runner, name, outcome):
    # Its races may add to that, so only what happens every time is asserted.
    trial = run(runner, TORCH, name).worst
    assert outcome in [finding.outcome for finding in trial.findings]


@pytest.mark.parametrize(
    "name",
    ["data/iterator-handed-over", "signal/chld-storm-trainer", "signal/winch-storm-shm-manager-fs"],
)
def test_torch_delivers_all_under_a_fault_that_does_it_no_harm(runner, name):
    manager = os.path.join(os.path.dirname(torch.__file__), "bin/torch_shm_manager")
    if "shm-manager" in name and not os.access(manager, os.X_OK):
        pytest.skip("this build of torch can't execute its torch_shm_manager")
    trial = run(runner, TORCH, name).worst
    assert trial.history.has(events.EpochEnded)
    assert {finding.outcome for finding in trial.findings} <= {Outcome.LEAK, Outcome.NOISE}  # races


def test_plain_psutil_logger_dies_of_access_denied(runner):
    subject = Subject("monitor", "fixtures.psutil_logger:sample")
    result = run(runner, subject, "monitor/undumpable-child")
    assert result.outcome is Outcome.ABORT
    assert "AccessDenied" in result.worst.findings[0].summary
