"""What counts as worse than a baseline, and how many trials it takes to say so."""

import collections
import random
import re

import pytest

from fixtures import trials
from fixtures.checks import ROOT
from loaderproof import scenarios
from loaderproof.gate.referee import Referee
from loaderproof.model.baseline import Entry
from loaderproof.model.rate import MAX_TRIALS, Rate
from loaderproof.model.ruling import Standing

ERROR, LEAK = "clean error: RuntimeError", "leak: temp files"


def scripted(*further):
    """The last of its trials repeats."""
    return trials.Scripted(lambda name, seed, number: further[min(number, len(further) - 1)])


def rule(known, first, runner=None, *, has_known_bugs=False):
    baseline = {} if known is None else {"kill/worker-idle": Entry.parse(known.split(", "))}
    baseline |= {"another": Entry.parse(["hang"])} if has_known_bugs else {}
    return Referee(runner or scripted(first), baseline).rule(trials.result(first))


@pytest.mark.parametrize(
    ("known", "now", "standing"),
    [
        ("recovered", "", "held"),
        ("recovered", ERROR, "failed"),
        ("recovered", "hang", "failed"),
        ("clean error", "clean error: OSError", "held"),
        ("clean error", f"{LEAK} + {ERROR}", "failed"),
        ("clean error", "", "better"),
        (LEAK, LEAK, "known"),
        (LEAK, f"{LEAK} + {ERROR}", "failed"),
        (LEAK, f"leak: processes + {LEAK}", "failed"),
        (LEAK, "noise", "failed"),
        ("leak", "leak: processes", "known"),
        (f"{LEAK}, clean error", ERROR, "better"),
        (f"{LEAK}, noise", LEAK, "better"),
        ("hang", ERROR, "better"),
        ("hang", "", "better"),
        ("hang", f"hang + {LEAK}", "known"),
        ("hang", LEAK, "failed"),
        ("hang", "wrong data: lost", "failed"),
        ("abort: exception", "abort: OSError", "known"),
        ("abort: exception", "abort: SIGSEGV", "failed"),
        ("sometimes hang", "hang", "known"),
        ("sometimes hang", "", "held"),
        ("recovered", "unknown", "unknown"),
        ("recovered", "unavailable", "unknown"),
        ("hang", "unavailable", "unknown"),
        ("recovered", "not applicable", "unknown"),
        ("recovered", "hang + unknown", "failed"),
        ("not applicable", "not applicable", "not applicable"),
        ("not applicable", "", "better"),
        ("not applicable", "hang", "failed"),
        ("unknown", "unavailable", "not in the baseline"),
        ("unknown", "hang", "not in the baseline"),
        (None, "hang", "not in the baseline"),
        (None, "wrong data: lost", "failed"),
        ("unknown", "wrong data: lost", "failed"),
        ("wrong data: lost", "wrong data: lost", "known"),
        ("wrong data: lost", "wrong data: corrupt", "failed"),
        ("recovered", "damage: torn file", "failed"),
        ("damage: torn file", "damage: torn file", "known"),
        ("damage: torn file", "damage: held lock", "failed"),
        ("hang", "hang + damage: held lock", "known"),
        ("recovered", "unlike torch: layout", "failed"),
        ("unlike torch", "unlike torch: layout", "known"),
        ("recovered", "slow", "slower"),
        ("clean error", f"{ERROR} + slow", "slower"),
        ("slow: 5 s", "slow", "held"),
        ("slow: 5 s", "", "held"),
        ("slow: 5 s", "hang", "failed"),
        ("slow", f"{LEAK} + slow", "failed"),
        # What a baseline of version 1 had to call a delay:
        ("hang", "slow", "better"),
        ("hang", f"{LEAK} + {ERROR} + slow", "better"),
        ("sometimes hang", "slow", "held"),
        (f"leak: processes, {LEAK}", f"{LEAK} + slow", "better"),
    ],
)
def test_standing(known, now, standing):
    assert rule(known, now).standing is Standing(standing)


@pytest.mark.parametrize(
    ("known", "further", "standing", "count"),
    [
        ("recovered (12 of 12)", ["hang"], "failed", 9),
        ("recovered (4 of 4)", ["hang"], "failed", 18),
        ("recovered (1 of 1)", ["hang"], "failed", 27),
        ("recovered", ["hang"], "failed", 10),
        ("recovered (12 of 12)", ["", "hang"], "failed", 12),
        ("recovered (3 of 3)", ["", "hang"], "failed", 28),
        ("recovered (12 of 12)", ["unknown", "hang"], "failed", 10),
        ("recovered (12 of 12)", [""], "unconfirmed", 3),
        ("recovered (4 of 4)", ["hang"] * 4 + [""], "unconfirmed", 9),
        ("recovered (4 of 4)", ["unknown"], "unconfirmed", 31),
    ],
)
def test_shorter_record_takes_more_trials_to_confirm_a_failure(known, further, standing, count):
    runner = scripted(*further)
    ruling = rule(known, "hang", runner, has_known_bugs=True)
    assert (ruling.standing, len(ruling.result.trials)) == (Standing(standing), count)
    assert {seed for _, seed in runner.runs} == {0}
    assert ruling.failure.trial.findings[0].outcome.value == "hang"  # it is saved either way


@pytest.mark.parametrize(
    ("known", "further", "standing", "count"),
    [
        ("sometimes hang (1 of 12)", "hang", "failed", 15),
        ("sometimes hang (1 of 12)", "", "known", 3),
        ("sometimes hang (6 of 12)", "hang", "known", 1),
        ("sometimes hang", "hang", "known", 1),
    ],
)
def test_rare_race_that_has_become_steady_is_a_regression(known, further, standing, count):
    ruling = rule(known, "hang", scripted(further))
    assert ruling.standing is Standing(standing)
    assert [trial.seed for trial in ruling.result.trials] == list(range(count))


def test_races_whose_odds_load_has_multiplied_by_five_stay_green():
    dice = random.Random(0)

    def course(odds):
        return LEAK * (dice.random() < odds / (1 + odds))

    standings = collections.Counter()
    for odds in [0.02, 0.05, 0.1, 0.2] * 50:
        entry = Entry.observed(trials.result(*(course(odds) for _ in range(4))).trials, None)
        runner = trials.Scripted(lambda *_, odds=odds: course(5 * odds))
        ruling = rule(", ".join(entry.words), LEAK, runner, has_known_bugs=True)
        standings[ruling.standing] += 1
    assert standings.keys() == {Standing.UNCONFIRMED, Standing.KNOWN}


@pytest.mark.parametrize(
    ("count", "known", "now", "standing"),
    [
        (9, "recovered", LEAK, "unconfirmed"),
        (10, "recovered", LEAK, "failed"),
        (10, "noise", LEAK, "unconfirmed"),
        (4, "noise", "hang", "unconfirmed"),
        (5, "noise", "hang", "failed"),
    ],
)
def test_new_race_in_many_scenarios_at_once_is_a_regression(count, known, now, standing):
    names = [scenario.name for scenario in scenarios.select(["signal/*"], ["loader"])][:count]
    baseline = dict.fromkeys(names, Entry.parse([known])) | {"another": Entry.parse(["hang"])}
    results = [trials.result(now, name=name) for name in names]
    rulings = Referee(scripted(""), baseline).rule_on_all(results, jobs=1)
    assert {ruling.standing for ruling in rulings} == {Standing(standing)}


@pytest.mark.parametrize(("now", "has_known_bugs"), [("hang", False), ("wrong data: lost", True)])
def test_clean_subject_and_wrong_data_get_no_second_chance(now, has_known_bugs):
    runner = scripted("")
    assert rule("recovered", now, runner, has_known_bugs=has_known_bugs).standing is Standing.FAILED
    assert runner.runs == []


def test_race_does_not_hide_a_steady_regression_beside_it():
    ruling = rule("clean error", "hang + noise", scripted("noise"), has_known_bugs=True)
    assert ruling.standing is Standing.FAILED
    assert ruling.note == "noise in 10 of 10 trials; the baseline has clean error"
    assert ruling.failure.trial.findings[0].outcome.value == "noise"


@pytest.mark.parametrize(("then", "standing"), [("", "held"), ("hang", "failed")])
def test_fault_that_missed_is_tried_until_it_lands(then, standing):
    assert rule("recovered", "unknown", scripted("unknown", then)).standing is Standing(standing)


def test_step_back_to_an_error_fails_again_when_it_is_replayed():
    assert rule("recovered", ERROR).failure.requirement == "recovery"


@pytest.mark.parametrize(
    ("earlier", "seen", "words"),
    [
        (None, ["", ""], ["recovered (2 of 2)"]),
        (
            None,
            [f"{LEAK} + {ERROR}", ERROR],
            [f"sometimes {LEAK} (1 of 2)", "clean error (2 of 2)"],
        ),
        (None, ["hang", "unknown"], ["hang (1 of 1)"]),
        (None, ["slow", "slow"], ["slow: 5 s (2 of 2)"]),
        (None, [f"hang + {LEAK} + leak: threads", "", ""], ["sometimes hang (1 of 3)"]),
        (None, [f"hang + {LEAK}"], ["hang (1 of 1)", f"{LEAK} (1 of 1)"]),
        (None, ["unavailable"], ["unknown"]),
        ("hang", ["unavailable"], ["hang"]),
        ("hang", [""], ["recovered (1 of 1)"]),
        ("sometimes hang", [""], ["sometimes hang"]),
        ("sometimes hang", ["hang"], ["sometimes hang"]),
        ("hang (2 of 4)", ["hang", "", ""], ["sometimes hang (2 of 4)"]),
        ("hang (1 of 12)", ["hang", "hang"], ["sometimes hang (2 of 2)"]),
    ],
)
def test_what_an_update_records(earlier, seen, words):
    entry = Entry.observed(trials.result(*seen).trials, earlier and Entry.parse([earlier]))
    assert entry.words == words
    assert Entry.parse(words) == entry


def test_manual_gives_the_right_numbers_of_trials():
    manual = (ROOT / "docs/gate.md").read_text()
    rows = re.findall(r"(?m)^\| (?:none in|(\d+) of) (\d+)[^|]*\| (\d+|never) \|$", manual)
    assert len(rows) == 7
    for hits, count, needed in rows:
        recorded = Rate(int(hits or 0), int(count))
        enough = (n for n in range(1, MAX_TRIALS + 1) if recorded.is_exceeded_by(Rate(n, n)))
        assert str(next(enough, "never")) == needed
