"""What ``check`` records, says and exits with, given trials that are scripted."""

import collections
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from fixtures import trials
from loaderproof.cli import main
from loaderproof.gate import baseline_file, recording

HEAD = 'format = "loaderproof-baseline"\nversion = 2\n[scenarios]\n'
IDLE, PLAIN, COLD = "kill/worker-idle", "data/two-epochs", "shutdown/300-recreations"
LEAKS = " + ".join(f"leak: {kind}" for kind in ("processes", "zombies", "threads", "temp files"))


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Gives the status and the output. Each scenario's list of symptoms is by seed, and cycles."""
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text('[tool.loaderproof]\nloader = "a:b"\nbaseline = "b.toml"\n')

    def run(courses, *flags):
        runner = trials.Scripted(lambda name, seed, _: courses[name][seed % len(courses[name])])
        monkeypatch.setattr("loaderproof.cli.gating.Runner", lambda: runner)
        status = main(["check", "--out=out", *(f"--only={name}" for name in courses), *flags])
        run.counts = collections.Counter(name for name, _ in runner.runs)
        captured = capsys.readouterr()
        return status, " ".join((captured.out + captured.err).split())

    return run


def test_recording_spends_its_trials_on_what_fails_or_varies(check):
    courses = {PLAIN: [""], COLD: [""], IDLE: ["", "", "noise"], "kill/all-workers": ["hang"]}
    assert check(courses | {"proc/gone": ["unavailable"]}, "--update-baseline")[0] == 0
    assert check.counts == {PLAIN: 4, COLD: 2, IDLE: 12, "kill/all-workers": 6, "proc/gone": 1}
    assert baseline_file.read(Path("b.toml"))[IDLE].words == ["sometimes noise (4 of 12)"]


@pytest.mark.parametrize(("flags", "count"), [([], 1), (["--trials=3"], 3)])
def test_recording_that_is_out_of_time_still_tries_each_scenario(check, monkeypatch, flags, count):
    monkeypatch.setattr(recording, "SECONDS", 0)
    check({PLAIN: [""], IDLE: ["noise"]}, "--update-baseline", *flags)
    assert check.counts == {PLAIN: count, IDLE: count}


@pytest.mark.parametrize(
    ("known", "now", "row"),
    [
        ("recovered", "noise", "worse {} recovered -> noise excuses {} noise, seen in 6 of 6"),
        ("recovered", "clean error", "worse {} recovered -> clean error"),
        ("noise (1 of 12)", "noise", "worse {} sometimes noise (1 of 12) -> sometimes noise (6 of"),
        ("hang", "clean error", "better {} hang -> clean error"),
        ("recovered", "slow", "changed {} recovered -> slow: 5 s"),
    ],
)
def test_update_says_what_got_worse(check, known, now, row):
    Path("b.toml").write_text(f'{HEAD}"{IDLE}" = "{known}"')
    status, out = check({IDLE: [now]}, "--update-baseline")
    assert status == 0
    assert row.format(IDLE, IDLE) in out
    for text in (out, Path("out/summary.md").read_text()):
        assert ("1 worse" in text) == row.startswith("worse")
    assert check({IDLE: [now]})[0] == 0


def test_one_odd_trial_is_shown_and_excuses_no_steady_leak(check):
    odd = [f"hang + {LEAKS}", *[""] * 9]
    _, out = check({IDLE: odd}, "--update-baseline", "--trials=10")
    assert f"excuses {IDLE} hang, seen in 1 of 10 trials, and any leak or damage beside it" in out
    assert check({IDLE: odd})[0] == 0
    assert check({IDLE: ["leak: threads"]})[0] == 1


@pytest.mark.parametrize("entries", ["", f'"{IDLE}" = "unknown"', f'"{PLAIN}" = "recovered"'])
def test_run_that_compared_nothing_is_not_green(check, entries):
    Path("b.toml").write_text(HEAD + entries)
    status, out = check({IDLE: [""]})
    assert status == 3
    assert "nothing was compared for a:b" in out
    assert "could not judge" in Path("out/summary.md").read_text()
    assert ElementTree.parse("out/junit.xml").getroot().get("errors") == "1"
    assert check({IDLE: ["wrong data: lost"]})[0] == 1


def test_new_scenario_beside_a_compared_one_is_only_news(check):
    Path("b.toml").write_text(f'{HEAD}"{PLAIN}" = "recovered"')
    status, out = check({PLAIN: [""], IDLE: ["hang"]})
    assert (status, "1 not in the baseline" in out) == (0, True)


@pytest.mark.parametrize("flags", [[], ["--require=recovery"]])
def test_slow_is_green_and_has_its_time_in_every_output(check, flags):
    Path("b.toml").write_text(f'{HEAD}"{IDLE}" = "recovered"')
    status, out = check({IDLE: ["slow"]}, *flags)
    assert status == 0
    for name in ("junit.xml", "summary.md", "report.html"):
        assert "slow (5.0 s)" in Path("out", name).read_text()
    assert "slow (5.0 s)" in out
    (row,) = json.loads(Path("out/results.json").read_text())["results"]
    assert (row["trials"][0]["slow_seconds"], row["failure"]) == (5, None)


@pytest.mark.parametrize("symptom", ["damage: torn file", "unlike torch: layout"])
def test_new_unsafe_outcomes_are_red_in_every_output(check, symptom):
    Path("b.toml").write_text(f'{HEAD}"{IDLE}" = "recovered"')
    assert check({IDLE: [symptom]})[0] == 1
    for name in ("junit.xml", "summary.md", "report.html", "results.json"):
        assert f"{symptom} in 1 of 1 trials" in Path("out", name).read_text()


def test_check_says_when_it_falls_back_on_our_own_loader(check):
    notice = "Checking loaderproof's own, as no flag or pyproject.toml names yours"
    assert notice not in check({IDLE: [""]}, "--require=safety")[1]
    Path("pyproject.toml").write_text("[project]")
    assert notice in check({IDLE: [""]})[1]


@pytest.mark.parametrize(
    ("table", "arguments", "outcome", "complaint"),
    [
        ('[Tool.loaderproof]\nloader = "a:b"', "", "errors", "did you mean [tool.loaderproof]?"),
        ("[tool.loaderproof]\nloader = []", "", "errors", "loader is an empty list"),
        ('[tool.loaderproof]\nloader = "a:b"', "loader=[]", "errors", "loader is an empty list"),
        ("", f"loader='a:b', baseline='b.toml', only='{IDLE}'", "failed", "nothing was compared"),
    ],
)
def test_marker_is_as_strict(pytester, monkeypatch, table, arguments, outcome, complaint):
    runner = trials.Scripted(None)
    runner.run = lambda *_: trials.result("")
    monkeypatch.setattr("loaderproof.harness.runner.Runner", lambda: runner)
    pytester.makepyprojecttoml(table)
    Path("b.toml").write_text(HEAD)
    pytester.makepyfile(f"""
        import pytest

        @pytest.mark.loaderproof({arguments})
        def test_faults(fault_trial):
            fault_trial.check()
    """)
    result = pytester.runpytest_inprocess()
    result.assert_outcomes(**{outcome: 1})
    assert complaint in result.stdout.str()
