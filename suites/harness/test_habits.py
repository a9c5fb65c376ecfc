"""Habits do what they say, blame no loader for a fault's own damage, and travel into scripts."""

import dataclasses
import os
import re
import sys

import pytest
import torch

from fixtures.checks import ROOT
from loaderproof import checkers, faults, scenarios, standalone
from loaderproof.checkers.case import Case
from loaderproof.harness.probe import habits
from loaderproof.harness.spec import Script
from loaderproof.model import events
from loaderproof.model.history import History
from loaderproof.model.schedule import Subject
from loaderproof.model.verdict import Failure, Finding, Outcome, Trial
from loaderproof.model.workload import HABITS

TORCH = Subject("loader", "torch.utils.data:DataLoader")
OURS = Subject("loader", "loaderproof:DataLoader")
HEALTHY = [name for name in HABITS if name not in ("odd-error", "inherited-event-loop")]


def in_process(dataset, num_workers, **options):
    return torch.utils.data.DataLoader(dataset, **options)


def test_every_name_has_a_class_and_a_row_in_the_docs():
    rows = re.findall(r"(?m)^\| `([a-z-]+)` \|", (ROOT / "docs/habits.md").read_text())
    assert set(habits.BY_NAME) == set(HABITS) == set(rows)
    for name, kind in habits.BY_NAME.items():  # which is how a script finds it
        assert kind.__name__ == name.title().replace("-", "")


@pytest.mark.parametrize(
    ("loader", "iterable"),
    [(TORCH.name, False), (TORCH.name, True), (OURS.name, False), (f"{__name__}:in_process", True)],
)
def test_sound_loader_holds_under_all_healthy_habits_at_once(runner, loader, iterable):
    options = {"habits": HEALTHY, "iterable": iterable, "handles": ["SIGTERM"], "batches": 2}
    trial = runner.run_trial(Subject("loader", loader), faults.scenario("all", "", **options), 0)
    assert trial.findings == ()
    assert len(trial.history.of(events.Batch)) == 2


def test_loader_that_ignores_the_collate_function_is_not_blamed_for_it(runner):
    scenario = faults.scenario("a", "", habits=["odd-layouts"])
    trial = runner.run_trial(Subject("loader", "fixtures.fair_loaders:in_process"), scenario, 0)
    assert trial.outcome is Outcome.NOT_APPLICABLE


def test_what_a_killed_worker_leaves_is_seen_and_not_blamed(runner):
    (scenario,) = scenarios.select(["habit/killed-at-work"], ["loader"])
    trial = runner.run_trial(OURS, scenario, 0)
    kinds = {event.kind for event in trial.history.of(events.Damage)}
    assert kinds == {"torn file", "skipped clean-up", "child"}
    assert trial.findings == ()


def test_habits_make_a_stream_that_can_be_replayed(runner):
    chosen = [name for name in HEALTHY if name != "shared-lock"]  # which would die with the worker
    death = faults.in_sample(9, faults.kill("self"))
    scenario = faults.scenario("all", "", death, habits=chosen, iterable=True, workers=1, batches=3)
    assert runner.run_trial(OURS, scenario, 0).findings == ()


def _signal(name, target, *pids):
    return events.Fault("", pids, name, target)


HELD, RELEASED = events.Fault(victims=(5,)), events.Released((5,))
CTRL_C = _signal("SIGINT", "group", 2, 5)
BOTH = {"torn file", "held lock"}


@pytest.mark.parametrize(
    ("happened", "action", "habit", "blamed"),
    [
        ([], None, "cache-file", BOTH),
        ([HELD, RELEASED], None, "cache-file", BOTH),
        ([HELD], None, "cache-file", set()),
        ([_signal("SIGKILL", "self", 5)], None, "cache-file", set()),
        ([_signal("SIGKILL", "self", 6)], None, "cache-file", BOTH),
        ([_signal("SIGKILL", "self", 6)], None, "shared-lock", set()),
        ([_signal("SIGKILL", "trainer", 2)], None, "cache-file", set()),
        ([CTRL_C], None, "cache-file", set()),
        ([HELD, CTRL_C, RELEASED], None, "cache-file", {"held lock"}),
        ([HELD, CTRL_C, CTRL_C, RELEASED], None, "cache-file", set()),
        ([], faults.pause(1), "cache-file", BOTH),
        ([], faults.pause(6), "cache-file", set()),
        ([], faults.storm("TERM", "workers"), "cache-file", set()),
    ],
)
def test_damage_is_blamed_only_where_no_fault_explains_it(happened, action, habit, blamed):
    steps = [faults.in_sample(1, action)] if action else []
    damage = [events.Damage("an item", kind, 5) for kind in BOTH]
    findings = checkers.judge(
        Case(faults.scenario("a", "", *steps, habits=[habit]), History((*happened, *damage)))
    )
    assert {finding.kind for finding in findings if finding.outcome is Outcome.DAMAGE} == blamed


@pytest.mark.parametrize(
    ("warning", "draws", "is_wrong"),
    [
        ("Replacing the worker", "same", True),
        ("Its samples may differ", "same", False),
        ("It can't be shown to be exact", "same", False),
        ("Its samples may differ", "other", True),
    ],
)
def test_only_hidden_state_may_change_and_only_with_a_warning(warning, draws, is_wrong):
    def run(draws, hidden, *more):
        batch = events.Batch((0, 1, 2, 3), draws)
        return History((events.EpochBegan(), batch, events.HiddenState(hidden), *more))

    history = run(draws, "other", events.Log(warning))
    findings = checkers.judge(Case(faults.scenario("a", ""), history, [run("same", "same")]))
    assert [finding.kind for finding in findings] == ["changed"] * is_wrong


def _run_scripts(runner, tmp_path, *failures):
    scripts = []
    for number, failure in enumerate(failures):
        (path := tmp_path / f"repro{number}.py").write_text(standalone.write(failure))
        scripts.append(
            Script(
                str(path), (), (sys.executable,), (f"PYTHONPATH={ROOT}:{os.environ['PYTHONPATH']}",)
            )
        )
    return runner.run_scripts(scripts, 2)


def test_script_shows_damage_and_is_quiet_about_torch(runner, tmp_path):
    (scenario,) = scenarios.select(["habit/break-in-stream"], ["loader"])
    careless = Subject("loader", "fixtures.careless_loaders:kills_workers_when_left")
    failure = Failure(careless, scenario, "safety", 1, 1, runner.run_trial(careless, scenario, 0))
    shown, quiet = _run_scripts(
        runner, tmp_path, failure, dataclasses.replace(failure, subject=TORCH)
    )
    assert (shown.status, quiet.status) == (1, 0), shown.stderr + quiet.stderr
    assert "sample 13's cache has 1024 of 2048 bytes" in shown.stderr
    assert "loaderproof" not in (tmp_path / "repro1.py").read_text()
    assert shown.of(events.Leak) == quiet.of(events.Leak) == []


def test_script_takes_every_healthy_habit_to_a_spawned_stream(runner, tmp_path):
    options = {"iterable": True, "start_method": "spawn", "workers": 1, "batches": 2}
    scenario = faults.scenario("all", "", habits=HEALTHY, **options)
    subject = Subject("loader", "fixtures.careless_loaders:sends_one_address_once")
    trial = Trial(0, History(()), (Finding(Outcome.WRONG_DATA, "", kind="corrupt"),))
    (shown,) = _run_scripts(runner, tmp_path, Failure(subject, scenario, "safety", 1, 1, trial))
    assert shown.status == 1, shown.stderr
    assert "the target changed with the input" in shown.stderr


def test_script_is_refused_where_its_own_fault_would_pass_for_the_bug():
    (scenario,) = scenarios.select(["habit/killed-at-work"], ["loader"])
    history = History(tuple(events.Damage("", "torn file", pid) for pid in (5, 6)))
    trial = Trial(0, history, (Finding(Outcome.DAMAGE, "", kind="torn file"),))
    with pytest.raises(standalone.InexpressibleError, match="damage of the same kind"):
        standalone.write(Failure(TORCH, scenario, "safety", 1, 1, trial))
