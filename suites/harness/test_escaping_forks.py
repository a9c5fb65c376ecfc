"""What a fork does in its copy of the loop is not what the trainer did."""

import sys

import pytest

from fixtures import escaping_forks
from loaderproof import scenarios
from loaderproof.harness.spec import TrialSpec
from loaderproof.harness.subjects.command import CommandAdapter
from loaderproof.model import events
from loaderproof.model.schedule import Schedule, Subject
from loaderproof.model.verdict import Outcome
from loaderproof.model.workload import Workload


def trial(runner, loader, name):
    subject = Subject("loader", f"fixtures.escaping_forks:{loader}")
    return runner.run_trial(subject, *scenarios.select([name], ["loader"]), 0)


def test_ctrl_c_that_only_a_fork_raises_is_lost(runner):
    found = trial(runner, "by_interrupt", "shutdown/ctrl-c-while-forking")
    assert found.outcome is Outcome.LOST_INTERRUPT


@pytest.mark.parametrize(
    ("loader", "outcomes", "printed"),
    [
        ("by_interrupt", [Outcome.NOISE], "KeyboardInterrupt"),
        ("by_error", [Outcome.NOISE], "ValueError"),
        ("by_exit", [], ""),
    ],
)
def test_end_of_a_fork_is_only_what_it_prints(runner, loader, outcomes, printed):
    found = trial(runner, loader, "data/two-epochs")
    assert [finding.outcome for finding in found.findings] == outcomes
    assert found.history.stderr.strip().rpartition("\n")[2] == printed
    endings = found.history.of(events.Error, events.Interrupted, events.Done, events.Exiting)
    assert list(map(type, endings)) == [events.Done, events.Exiting]


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "ValueError"])
def test_nor_does_a_fork_speak_for_a_program(runner, error):
    command = (sys.executable, escaping_forks.__file__, error)
    history = runner.launch(
        TrialSpec(
            Schedule(Workload()), 0, CommandAdapter.driver, command=command, floor=30, patience=120
        )
    )
    assert history.stderr.splitlines()[-1] == error
    assert len(history.of(events.Batch)) == 4
    assert history.of(events.Error, events.Interrupted) == []
