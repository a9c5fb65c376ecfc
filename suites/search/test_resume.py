"""``loaderproof resume``, and the ``resume/*`` scenarios for loaders."""

import dataclasses
import json
import re
import shlex
import sys

import pytest

from fixtures.checks import ROOT
from loaderproof import checkers, scenarios, standalone
from loaderproof.checkers.case import Case
from loaderproof.checkers.resume import RESTART_LINE
from loaderproof.cli import main
from loaderproof.faults.preemption import KillInCheckpoint
from loaderproof.harness.spec import Script
from loaderproof.harness.subjects.training import Course, TrainingAdapter
from loaderproof.model import events
from loaderproof.model.action import NotLandedError
from loaderproof.model.history import History
from loaderproof.model.schedule import Subject
from loaderproof.model.verdict import Failure, Outcome
from loaderproof.report import files

pytestmark = pytest.mark.usefixtures("shared_zygote", "quick_interpreters")

TRAIN = [sys.executable, str(ROOT / "fixtures/scripts/resuming_training.py"), "{dir}"]


def resume(*only, options=(), words=()):
    return main(
        ["resume", "--yes", *options, *(f"--only=resume/{o}" for o in only), "--", *TRAIN, *words]
    )


@pytest.mark.costly
def test_exact_script_passes_with_another_command_to_resume_it(capsys):
    again = ["--again", shlex.join(TRAIN)]
    assert (
        resume("twice", "in-checkpoint", "term-epoch-edge", options=again, words=["needs-flag"])
        == 0
    )
    out, err = capsys.readouterr()
    assert "9 times" in err
    assert ": 3 held, 0 failed, 0 unknown" in out


def test_defects_are_named_and_saved_for_replay(capsys, tmp_path):
    words = ["forgets-momentum", "saves-in-place"]
    assert resume("mid-epoch", "in-checkpoint", options=[f"--out={tmp_path}"], words=words) == 1
    out = capsys.readouterr().out
    assert "from step 3 on, the data is the same, but the optimizer's state" in out
    assert re.search(r"FAILED damage: checkpoint .*\n.*\n +it would not load: ", out)
    assert (tmp_path / "junit.xml").read_text().count("<failure") == 2
    rows = json.loads((tmp_path / "results.json").read_text())["results"]
    failure = files.read_failure(tmp_path / rows[0]["failure"])
    assert (failure.subject.kind, len(failure.trial.history.runs())) == ("training", 2)
    assert main(["replay", str(tmp_path / rows[0]["failure"])]) == 2
    assert "4 times" in capsys.readouterr().err


def test_script_that_differs_by_itself_is_unknown_and_is_told_so(capsys):
    assert resume("mid-epoch", words=["unseeded"]) == 3
    assert (
        "two unbroken runs differ, so no resume can be judged: at step 1" in capsys.readouterr().out
    )


def test_script_that_saves_only_when_told_to_end_is_judged_only_by_that(capsys):
    assert resume("mid-epoch", "term-mid-epoch", words=["never-saves"]) == 3
    out = capsys.readouterr().out
    assert "writes no checkpoint into {dir}" in out
    assert ": 1 held, 0 failed, 1 unknown" in out


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "the command needs {dir}"),
        (["--", "python", "train.py"], "the command needs {dir}"),
        (["python", "{dir}"], "a command goes after '--'"),
        (["--again", "python train.py", "--", "a", "{dir}"], "--again needs {dir}"),
        (["--again", "'{dir}", "--", "a", "{dir}"], "can't be split"),
        (["--only", "resume/twise", "--", "a", "{dir}"], "did you mean 'resume/twice'"),
    ],
)
def test_bad_usage_gets_one_line(capsys, arguments, complaint):
    assert main(["resume", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert complaint in line


def places(course, name):
    (scenario,) = scenarios.select([f"resume/{name}"], ["training"])
    return [step.index for step in course.placed(scenario.schedule.actions)]


@pytest.mark.parametrize(
    ("saves", "expected"),
    [
        (
            [4, 8, 12, 16],
            {"mid-epoch": [5], "epoch-edge": [13], "later-epoch": [17], "twice": [5, 5]},
        ),
        ([6, 12], {"mid-epoch": [9], "epoch-edge": [7], "later-epoch": [15], "twice": [9, 7]}),
        (
            [5, 10],
            {"mid-epoch": [6], "epoch-edge": [6], "later-epoch": [11], "in-checkpoint": [10]},
        ),
    ],
    ids=["every four steps", "every epoch", "never at an edge"],
)
def test_kills_fall_where_a_checkpoint_of_the_wanted_sort_is_resumed(saves, expected):
    course = Course(18, dict.fromkeys(saves, 1000), [6, 12])
    assert {name: places(course, name) for name in expected} == expected
    assert course.placed([KillInCheckpoint()])[0].actions == (KillInCheckpoint(500),)


def test_one_epoch_has_no_edge():
    with pytest.raises(NotLandedError, match="only one epoch"):
        places(Course(18, {4: 1000}, []), "epoch-edge")


def step(number, samples=None, rank="", **other):
    """Step ``number`` of an unbroken run has the samples a1 and b1, a2 and b2, and so on."""
    samples = tuple(samples or (f"a{number}", f"b{number}"))
    exact = events.Update(
        rank, samples, str(samples), f"w{number - 1}", f"o{number}", f"g{number}", f"w{number}"
    )
    return dataclasses.replace(exact, **other)


def off(number, samples=None, **other):
    return step(number, samples, weights="other", **other)


KILL, OK, FAILS = events.Fault(signal="SIGKILL", target="group"), events.Exit(0), events.Exit(1)
TORN = dataclasses.replace(KILL, is_in_write=True)
UNBROKEN = [step(1), step(2), step(3), step(4)]


def judged(*resumed, fault=KILL, control=UNBROKEN, first=UNBROKEN[:3]):
    history = History(
        (*first, fault, events.Exit(-9), events.Restarted(), *resumed),
        f"OldError: a{RESTART_LINE}KeyError: b",
    )
    scenario = scenarios.select([], ["training"])[0]
    return checkers.judge(Case(scenario, history, [History((*control, OK))], TrainingAdapter.terms))


@pytest.mark.parametrize(
    ("resumed", "signature", "words"),
    [
        ([step(3), step(4), OK], "", ""),
        ([step(4), OK], "", ""),
        ([*UNBROKEN, OK], "unknown", "used no checkpoint"),
        (
            [off(3, ["a1", "b1"]), off(4, ["a2", "b2"]), off(3), off(4), OK],
            "wrong data: repeated",
            "step 3 on, 4 samples",
        ),
        ([off(3, ["a4", "b4"]), OK], "wrong data: lost", "2 samples were skipped"),
        ([step(3), OK], "wrong data: lost", "ends after 3 of 4 steps"),
        ([step(3), step(4), off(1), OK], "wrong data: repeated", "step 5 on, 2 samples"),
        (
            [off(3, ["b4", "a3"]), off(4, ["b3", "a4"]), OK],
            "wrong data: reordered",
            "another order",
        ),
        ([off(3, ["x", "y"]), off(4), OK], "wrong data: changed", "random transforms"),
        ([off(3, data="other targets"), off(4), OK], "wrong data: changed", "targets"),
        (
            [off(3, weights_before="w0"), off(4), OK],
            "wrong data: model",
            "step 3 on, the data is the same",
        ),
        ([off(3, optimizer_before="new"), off(4), OK], "wrong data: optimizer", "learning rate"),
        ([off(3, generators="new"), off(4), OK], "wrong data: generator", "dropout"),
        ([step(3, generators="new"), step(4), OK], "", ""),
        ([step(3, data="less a validation"), step(4), OK], "", ""),
        ([step(3), off(4), OK], "wrong data: model", "step 4 on, the data, weights and optimizer"),
        ([FAILS], "damage: checkpoint", "KeyError: b"),
        ([step(3), FAILS], "abort: exit", "KeyError: b"),
        ([events.Stall(idle=30)], "hang: before progress", ""),
    ],
)
def test_verdict(resumed, signature, words):
    findings = judged(*resumed)
    assert [finding.signature for finding in findings] == ([signature] if signature else [])
    assert all(words in finding.summary for finding in findings)


def test_run_that_is_cut_short_is_judged_by_its_epoch():
    epoch = [step(1), step(2), step(3), events.EpochBegan()]
    control = [*epoch, step(4, ["a1", "b1"])]
    (finding,) = judged(off(3, ["a1", "b1"]), KILL, control=control)
    assert "2 samples were trained on again, and 2 were skipped" in finding.summary


def test_model_that_was_never_loaded_is_named_although_the_first_step_moved_nothing():
    control = [step(1, weights="w0"), step(2, weights_before="w0"), step(3), step(4)]
    (finding,) = judged(off(3, weights_before="w0"), off(4), OK, control=control, first=control[:3])
    assert "from step 3 on, the data is the same, but the model's weights" in finding.summary


def test_beginning_anew_is_right_when_the_only_checkpoint_is_torn():
    assert judged(*UNBROKEN, OK, fault=TORN) == ()


def test_each_rank_is_judged():
    second = [step(n, [f"c{n}"], "1") for n in range(1, 5)]
    both = {"control": [*UNBROKEN, *second], "first": [*UNBROKEN[:3], *second[:2]]}
    assert judged(*UNBROKEN[2:], *second[2:], OK, **both) == ()
    (finding,) = judged(*UNBROKEN[2:], second[2], OK, **both)
    assert "step 4 of rank 1" in finding.summary


def test_loader_that_restarts_its_epoch_is_caught_by_trial_and_script(runner, tmp_path):
    (scenario,) = scenarios.select(["resume/in-order"], ["loader"])
    subject = Subject("loader", "fixtures.broken_loaders:RestartsItsEpoch")
    trial = runner.run_trial(subject, scenario, 0)
    assert (trial.outcome, trial.findings[0].kind) == (Outcome.WRONG_DATA, "repeated")
    failure = Failure(subject, scenario, "safety", 1, 1, trial)
    for name, status in [(subject.name, 1), ("loaderproof:StatefulDataLoader", 0)]:
        text = standalone.write(dataclasses.replace(failure, subject=Subject("loader", name)))
        (path := tmp_path / "repro.py").write_text(text)
        history = runner.run_script(Script(str(ROOT / "fixtures/warm_script.py"), (str(path),)))
        assert history.status == status, history.stderr
