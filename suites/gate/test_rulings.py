"""What counts as worse than a baseline, and how many trials it takes to say so."""

import pytest

from fixtures import trials
from loaderproof.gate.referee import Referee
from loaderproof.model.baseline import Entry
from loaderproof.model.ruling import Standing

ERROR, LEAK = "clean error: RuntimeError", "leak: temp files"


class Scripted:
    """Stands for the runner. The last of its trials repeats."""

    def __init__(self, *further):
        self.further, self.seeds = further, []

    def run_trial(self, subject, scenario, seed):
        self.seeds.append(seed)
        return trials.trial(self.further[min(len(self.seeds), len(self.further)) - 1], seed)


def rule(known, first, runner=None, *, has_known_bugs=False):
    baseline = {} if known is None else {"kill/worker-idle": Entry.parse(known.split(", "))}
    baseline |= {"another": Entry.parse(["hang"])} if has_known_bugs else {}
    return Referee(runner or Scripted(first), baseline).rule(trials.result(first))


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
        (None, "wrong data: lost", "not in the baseline"),
    ],
)
def test_standing(known, now, standing):
    assert rule(known, now).standing is Standing(standing)


@pytest.mark.parametrize(
    ("further", "standing", "count"),
    [
        (["hang"], "failed", 3),
        (["", "hang"], "failed", 4),
        ([""], "unconfirmed", 2),
        (["hang", "hang", ""], "unconfirmed", 4),
    ],
)
def test_subject_with_known_bugs_must_show_a_new_one_four_times_in_five(further, standing, count):
    runner = Scripted(*further)
    ruling = rule("recovered", "hang", runner, has_known_bugs=True)
    assert (ruling.standing, runner.seeds) == (Standing(standing), [0] * count)
    assert ruling.failure.trial.findings[0].outcome.value == "hang"  # it is saved either way


@pytest.mark.parametrize(("now", "has_known_bugs"), [("hang", False), ("wrong data: lost", True)])
def test_clean_subject_and_wrong_data_get_no_second_chance(now, has_known_bugs):
    runner = Scripted("")
    assert rule("recovered", now, runner, has_known_bugs=has_known_bugs).standing is Standing.FAILED
    assert runner.seeds == []


def test_race_does_not_hide_a_steady_regression_beside_it():
    ruling = rule("clean error", "hang + noise", Scripted("noise"), has_known_bugs=True)
    assert ruling.standing is Standing.FAILED
    assert ruling.note == "noise in 4 of 4 trials; the baseline has clean error"
    assert ruling.failure.trial.findings[0].outcome.value == "noise"


@pytest.mark.parametrize(("then", "standing"), [("", "held"), ("hang", "failed")])
def test_fault_that_missed_is_tried_until_it_lands(then, standing):
    assert rule("recovered", "unknown", Scripted("unknown", then)).standing is Standing(standing)


def test_step_back_to_an_error_fails_again_when_it_is_replayed():
    assert rule("recovered", ERROR).failure.requirement == "recovery"


@pytest.mark.parametrize(
    ("earlier", "seen", "words"),
    [
        (None, ["", ""], ["recovered"]),
        (None, [f"{LEAK} + {ERROR}", ERROR], [f"sometimes {LEAK}", "clean error"]),
        (None, ["hang", "unknown"], ["hang"]),
        (None, ["unavailable"], ["unknown"]),
        ("hang", ["unavailable"], ["hang"]),
        ("hang", [""], ["recovered"]),
        ("sometimes hang", [""], ["sometimes hang"]),
        ("sometimes hang", ["hang"], ["sometimes hang"]),
    ],
)
def test_what_an_update_records(earlier, seen, words):
    entry = Entry.observed(trials.result(*seen).trials, earlier and Entry.parse([earlier]))
    assert entry.words == words
    assert Entry.parse(words) == entry
