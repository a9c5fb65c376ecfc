"""``loaderproof fuzz``: what it generates, how it shrinks, and what it finds."""

import ast
import dataclasses
import itertools
import re

import pytest

from loaderproof import checkers, standalone
from loaderproof.checkers.case import Case
from loaderproof.cli import main
from loaderproof.faults import RECIPES
from loaderproof.faults.signals import KILL_SELF
from loaderproof.harness.spec import Script
from loaderproof.model import events, plain
from loaderproof.model.history import History
from loaderproof.model.schedule import Scenario, Subject
from loaderproof.model.verdict import Failure, Finding, Outcome, Trial
from loaderproof.model.workload import HABITS, Workload, workload_of
from loaderproof.report import files
from loaderproof.search import generating, shrinking
from loaderproof.search.fuzzing import Fuzzer
from loaderproof.search.sketch import Place, PlacedFault, Sketch, build

pytestmark = pytest.mark.usefixtures("shared_zygote", "no_collect_env")

SLOW, KILL_TRAINER, USR1 = (
    next(recipe for recipe in RECIPES if recipe.text == text)
    for text in ("the worker is slow", "the trainer is killed", "the job gets SIGUSR1")
)


def placed(recipe, point, index=None, visit=1):
    return PlacedFault(recipe, Place(point, index, visit))


def signature(event):
    plain = build(Sketch(Workload(), ()))
    return checkers.judge(Case(plain, History((event,))))[0].signature


@pytest.fixture(scope="module")
def sketches():
    """Enough to draw every fault and habit; how many depends on the release of Hypothesis."""
    drawn, missing = [], {*RECIPES, *HABITS}
    for sketch in itertools.islice(generating.generate(1), 5000):
        drawn.append(sketch)
        missing -= {fault.recipe for fault in sketch.faults}.union(sketch.workload.dataset.habits)
        if not missing and len(drawn) >= 200:
            break
    return drawn


def test_a_seed_gives_the_same_sketches_and_another_does_not(sketches):
    assert list(itertools.islice(generating.generate(1), 50)) == sketches[:50]
    assert list(itertools.islice(generating.generate(2), 50)) != sketches[:50]
    assert len(set(sketches)) == len(sketches)


def test_start_methods_and_habit_that_were_asked_for_are_drawn(monkeypatch):
    drawn = []
    monkeypatch.setattr(Fuzzer, "run", lambda _, sketches, *__: drawn.extend(sketches))
    methods = ["--start-method", "spawn", "--start-method", "forkserver"]
    assert main(["fuzz", "--schedules", "40", "--habit", "helper", *methods]) == 3
    assert all("helper" in sketch.workload.dataset.habits for sketch in drawn)
    assert {sketch.workload.settings.start_method for sketch in drawn} == {"spawn", "forkserver"}


def test_every_fault_is_drawn_and_some_fall_in_a_recovery(sketches):
    faults = [(sketch, fault) for sketch in sketches for fault in sketch.faults]
    assert {fault.recipe for _, fault in faults} == set(RECIPES)
    assert any(
        f.place.point == "init" and f.place.visit > s.workload.settings.workers for s, f in faults
    )
    assert any(f.place.point == "sample" and f.place.visit > 1 for _, f in faults)


def test_every_habit_is_drawn_and_some_workloads_have_none(sketches):
    habits = [sketch.workload.dataset.habits for sketch in sketches]
    assert set().union(*habits) == set(HABITS)
    assert () in habits


def test_habit_that_would_itself_be_to_blame_is_left_out():
    def built(act, **workload):
        habits = ("shared-lock", "shared-batch")
        return build(Sketch(workload_of(habits=habits, **workload), (placed(act, "sample", 1),)))

    assert built(SLOW).recoverable
    assert not built(KILL_SELF).recoverable
    assert built(KILL_SELF).schedule.workload.dataset.habits == ("shared-lock", "shared-batch")
    assert built(KILL_TRAINER).schedule.workload.dataset.habits == ("shared-lock",)
    assert built(KILL_TRAINER, start_method="spawn").schedule.workload.dataset.habits == ()


def test_storage_fault_brings_its_habit_and_is_left_out_beside_a_signal_handler():
    read = placed(next(r for r in RECIPES if r.text == "a read fails"), "sample", 1)
    alone = build(Sketch(Workload(), (read,))).schedule
    assert "read" in alone.traps
    assert alone.workload.dataset.habits == ("stored-data",)
    assert build(Sketch(Workload(), (read, placed(USR1, "step", 2)))).schedule.traps == []


@pytest.mark.costly
def test_every_sketch_can_be_saved_and_written_as_a_script(sketches):
    trial = Trial(0, History((events.Exit(0),)), (Finding(Outcome.HANG, ""),))
    for scenario in map(build, sketches):
        assert plain.loads(Scenario, plain.dumps(scenario)) == scenario
        failure = Failure(Subject("loader", "theirs:Loader"), scenario, "safety", 1, 1, trial)
        assert ast.parse(standalone.write(failure)).body


@pytest.mark.parametrize("period", [1, 3], ids=["steady", "one trial in three"])
def test_shrinking_keeps_just_what_the_failure_needs(period):
    needed = (placed(KILL_SELF, "sample", 5), placed(KILL_SELF, "init", visit=3))
    noise = (placed(SLOW, "init"), placed(USR1, "step", 2))
    workload = workload_of(
        persistent=True,
        iterable=True,
        prefetch=4,
        payload="bytes",
        habits=("command", "helper", "odd-error"),
    )
    trials = itertools.count(1)

    def shows(sketch):
        is_there = set(needed) <= set(sketch.faults) and sketch.workload.dataset.iterable
        return (
            is_there and "helper" in sketch.workload.dataset.habits and next(trials) % period == 0
        )

    smallest = shrinking.shrink(Sketch(workload, (noise[0], *needed, noise[1])), shows)
    assert smallest == Sketch(workload_of(iterable=True, habits=("helper",)), needed)


def test_failure_that_never_shows_again_is_left_as_it_was():
    sketch = Sketch(workload_of(persistent=True), (placed(SLOW, "init"),))
    assert shrinking.shrink(sketch, lambda _: False) == sketch


def test_signature_ignores_what_varies_and_keeps_what_does_not():
    def leak(*items):
        return signature(events.Leak("temp files", len(items), items))

    def hang(pid, function):
        frames = f'  File "/lib/python3.11/selectors.py", line {pid} in select\n'
        frames += f'  File "/lib/python3.11/site-packages/x.py", line 9 in {function}'
        return signature(events.Stall(idle=30, stacks=(f"trainer {pid}, sleeping\n{frames}",)))

    assert leak("$TMPDIR/pymp-a_1/listener-b") == leak("$TMPDIR/pymp-zz", "$TMPDIR/pymp-zzz")
    assert leak("$TMPDIR/pymp-a") != leak("$TMPDIR/other")
    assert hang(3, "get") == hang(4, "get") == "hang: in get" != hang(3, "shut_down")


def test_hang_with_no_frame_of_the_subjects_is_not_named_after_the_harness():
    frames = [
        ("/lib/python3.11/threading.py", "__enter__"),
        ("/lib/python3.11/multiprocessing/queues.py", "_finalize_close"),
        ("/src/loaderproof/harness/probe/training.py", "_epochs"),
        ("/src/loaderproof/harness/zygote.py", "main"),
    ]
    stack = "".join(f'\n  File "{path}", line 1 in {name}' for path, name in frames)
    assert (
        signature(events.Stall(idle=30, stacks=(f"trainer 2, sleeping{stack}",)))
        == "hang: in _finalize_close"
    )


@pytest.mark.parametrize("name", ["{}", "cache-{}", "tmp{}", "shard{}.npy", "pymp-{}/listener-{}"])
def test_random_part_of_a_temp_files_name_is_no_part_of_the_signature(name):
    def leak(random):
        items = ("$TMPDIR/" + name.format(random, random),)
        return signature(events.Leak("temp files", 1, items))

    expected = f"leak: temp files ($TMPDIR/{name.partition('/')[0].format('*')})"
    assert {leak("h6y8qw01"), leak("qsvxoyrp"), leak("_1234567")} == {expected}


def test_ours_survives_a_short_run(capsys):
    assert main(["fuzz", "--schedules", "30", "--seed", "1", "--require", "recovery"]) == 0
    judged = re.search(r": 0 distinct failures in 0 of (\d+) ", capsys.readouterr().out)[1]
    assert int(judged) >= 20


@pytest.mark.costly
def test_defect_in_recovery_is_found_shrunk_replayed_and_reported(
    runner, monkeypatch, capsys, tmp_path
):
    # One such as is drawn: a death, another in its recovery, and two things that don't matter.
    faults = (
        placed(KILL_SELF, "sample", 9),
        placed(USR1, "step", 1),
        placed(KILL_SELF, "init", visit=3),
    )
    sketch = Sketch(workload_of(batches=10, persistent=True), faults)
    monkeypatch.setattr(generating, "generate", lambda *_: iter([sketch]))
    loader = "fixtures.subtle_loaders:skips_batch_if_replacement_dies"
    options = ["--schedules", "4", "--trials", "1", "--out", str(tmp_path)]
    assert main(["fuzz", "--loader", loader, *options]) == 1
    assert "confirmed cold: 1 of 1" in capsys.readouterr().out

    (path,) = (tmp_path / "failures").glob("*wrong-data-lost*")
    failure = files.read_failure(path)
    assert len(failure.scenario.schedule.steps) == 2
    assert main(["replay", str(path)]) == 1
    assert main(["report", str(path), "--out", str(tmp_path / "report"), "--trials", "1"]) == 0

    # A script that blamed every loader would have passed so far.
    sound = dataclasses.replace(failure, subject=Subject("loader", "loaderproof:DataLoader"))
    (script := tmp_path / "sound.py").write_text(standalone.write(sound))
    quiet = runner.run_script(Script(str(script)))
    assert quiet.status == 0, quiet.stderr


def test_loader_that_turns_a_workload_down_is_not_blamed(runner):
    scenario = build(Sketch(workload_of(start_method="spawn"), (placed(SLOW, "init"),)))
    trial = runner.run_trial(Subject("loader", "fixtures.modes:only_forking"), scenario, 0)
    assert trial.outcome is Outcome.NOT_APPLICABLE


def test_schedule_in_which_nothing_lands_is_no_pass(runner):
    never = placed(KILL_SELF, "init", visit=9)
    ours = Subject("loader", "loaderproof:DataLoader")
    alone = Sketch(Workload(), (never,))
    assert runner.run_trial(ours, build(alone), 0).outcome is Outcome.UNKNOWN
    both = dataclasses.replace(alone, faults=(never, placed(KILL_SELF, "sample", 3)))
    assert runner.run_trial(ours, build(both), 0).outcome is Outcome.RECOVERED
