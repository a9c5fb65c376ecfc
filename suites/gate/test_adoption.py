"""The gate in another project, from its first baseline to a regression and a fix."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from fixtures.checks import ROOT, run_python
from loaderproof import scenarios
from loaderproof.cli import main
from loaderproof.gate import baseline_file
from loaderproof.linux import ptrace

TABLE = """
[tool.loaderproof]
loader = "mine:Loader"
only = ["data/two-epochs", "kill/worker-in-sample"]
baseline = "baseline.toml"
out = "out"
"""
IN_A_CONTAINER = pytest.mark.skipif(not ptrace.IS_SUPPORTED, reason="the filter is for x86-64")


def ship(name):
    Path("mine.py").write_text(f"from fixtures.broken_loaders import {name} as Loader\n")


@pytest.mark.usefixtures("shared_zygote")
def test_gate_is_red_only_for_what_got_worse(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text(TABLE)
    ship("leaks_descriptor")
    assert main(["check", "--update-baseline", "--trials", "2"]) == 0
    assert '"data/two-epochs" = "leak: descriptors (2 of 2)"' in Path("baseline.toml").read_text()
    assert main(["check"]) == 0
    assert "2 known" in capsys.readouterr().out
    assert "passed" in Path("out/summary.md").read_text()

    ship("skips_dead_workers_batch")
    assert main(["check"]) == 1
    out = capsys.readouterr().out
    assert "wrong data: changed in 1 of 1 trials; the baseline has leak: descriptors" in out
    assert "no longer leak: descriptors" in out
    rows = json.loads(Path("out/results.json").read_text())["results"]
    assert [row["standing"] for row in rows] == ["better", "failed"]
    assert ElementTree.parse("out/junit.xml").getroot().get("failures") == "1"
    assert "SIGKILL to worker" in Path("out/report.html").read_text()
    assert main(["replay", f"out/{rows[1]['failure']}"]) == 1

    assert main(["check", "--only", "kill/segfault-once"]) == 1
    assert "the baseline does not list it" in capsys.readouterr().out


@pytest.mark.costly
def test_bare_marker_is_the_same_gate_and_shards(pytester):
    pytest.importorskip("xdist", reason="pytest-xdist is not installed")
    only = TABLE.replace('only = ["data/two-epochs", "kill/worker-in-sample"]', "")
    pytester.makepyprojecttoml(f"{only}\n[tool.pytest.ini_options]\npythonpath = ['{ROOT}']")
    Path("baseline.toml").write_text(
        'format = "loaderproof-baseline"\nversion = 1\n[scenarios]\n"data/two-epochs" = "noise"\n'
        '"kill/worker-in-sample" = "wrong data"\n"kill/segfault-once" = "clean error"\n'
    )
    ship("skips_dead_workers_batch")
    pytester.makepyfile("""
        import pytest

        @pytest.mark.loaderproof
        def test_faults(fault_trial):
            fault_trial.check()
    """)
    chosen = "data/two-epochs or kill/worker-in-sample] or kill/segfault-once"
    result = pytester.runpytest_subprocess("-n", "2", "-k", chosen)
    result.assert_outcomes(passed=1, failed=1, xfailed=1)
    result.stdout.fnmatch_lines(["*the baseline has clean error", "*better: no longer noise"])


@IN_A_CONTAINER
@pytest.mark.costly
def test_in_a_container_doctor_says_what_is_lacking():
    done = run_python("-m", "fixtures.container", "doctor")
    assert done.returncode == 3, done.stderr
    rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert "ok killing a worker" in rows
    assert any(row.startswith("LACKING namespaces it needs pid and mount") for row in rows)
    assert any(row.startswith("Unknown: proc/denied, proc/gone") for row in rows)
    assert any(row.startswith("LACKING ptrace") for row in rows)


@IN_A_CONTAINER
@pytest.mark.costly
def test_in_a_container_the_rest_runs_and_the_gate_exits_3():
    only = ["--only", "proc/gone", "--only", "kill/worker-idle"]
    baseline = ["--baseline", "ci/baselines/loaderproof.toml"]
    done = run_python("-m", "fixtures.container", "check", *baseline, *only)
    assert done.returncode == 3, done.stderr
    assert "1 held, 0 failed, 1 unknown" in done.stdout
    assert "it needs pid and mount namespaces" in done.stdout


def test_our_own_baseline_asks_for_the_best_in_every_scenario():
    baseline = baseline_file.read(ROOT / "ci/baselines/loaderproof.toml")
    best = {s.name: "recovered" if s.recoverable else "clean error" for s in scenarios.CATALOGUE}
    best["signal/winch-storm-shm-manager-fs"] = "not applicable"  # we have no such process
    best |= {name: "not applicable" for name in best if name.startswith("resume/")}  # no state
    # Waiting out the grace for a sample that never ends is the best that can be done.
    listed = {name: ", ".join(e.symptoms - {"slow"}) or "recovered" for name, e in baseline.items()}
    assert listed == best


@pytest.mark.usefixtures("shared_zygote")
def test_regression_is_confirmed_where_the_baseline_lists_failures(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(
        "import tempfile, loaderproof\n"
        "def Loader(*args, **kwargs):\n"
        "    tempfile.mkdtemp()\n"
        "    return loaderproof.DataLoader(*args, **kwargs)\n"
    )
    Path("b.toml").write_text(
        'format = "loaderproof-baseline"\nversion = 2\n[scenarios]\n'
        '"data/two-epochs" = "recovered (30 of 30)"\n"kill/worker-stopped" = "hang"\n'
    )
    assert main(["check", "--loader=mine:Loader", "--baseline=b.toml", "--only=data/two-*"]) == 1
    assert "leak: temp files in 5 of 5 trials" in capsys.readouterr().out
