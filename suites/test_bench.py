"""The benchmark runs, and judges its figures rightly. Nothing here is timed."""

import json

import pytest
import torch

from bench import chart, contenders, tables, targets, training, workloads
from bench.results import Results
from fixtures import accelerator
from fixtures.checks import assert_same, run_python


def speeds(**by_contender):
    rows = {f"speed/tiny/{who}": rates for who, rates in by_contender.items()}
    return Results("", {row: [{"batches/s": r} for r in rates] for row, rates in rows.items()})


@pytest.mark.parametrize(
    ("ours", "word"), [([1, 1000, 9999], "met"), ([1, 999, 9999], "**missed**")]
)
def test_target_is_judged_on_medians_and_only_if_it_was_measured(ours, word):
    results = speeds(torch=[50, 100, 900], loaderproof=ours)
    assert [target.what for target in targets.measured(results)] == ["tiny: speed / torch's"]
    assert f"| ≥ 10 | {word} |" in tables.render(results)
    assert targets.measured(speeds(loaderproof=ours)) == []


@pytest.mark.parametrize("name", ["tokens", "tiny", "ragged", "numpy", "strings", "iterable-tiny"])
def test_ours_and_torch_are_timed_on_the_same_batches(name):
    def first(contender):
        batches = iter(contenders.CONTENDERS[contender](workloads.WORKLOADS[name], 2))
        return [next(batches) for _ in range(3)]

    assert_same(first("loaderproof"), first("torch"))


def test_reading_is_taken_saved_and_shown_again(tmp_path, quick_interpreters):
    options = ["-m", "bench", "--out", str(tmp_path)]
    done = run_python(*options, "--only", "workers/2/*", "--rounds", "1", "--seconds", "0")
    assert done.returncode == 0, done.stderr
    saved = json.loads((tmp_path / "results.json").read_text())
    ((reading,),) = saved["readings"].values()
    assert reading["CPU ms/batch"] > reading["trainer CPU ms/batch"] > 0
    assert 50 < reading["peak PSS MB"] < 5000
    assert run_python(*options, "--show", str(tmp_path / "results.json")).stdout == done.stdout
    assert "matches no row" in run_python(*options, "--only", "sped/*").stderr


def test_training_step_is_fed_pinned_batches(monkeypatch):
    accelerator.pretend(monkeypatch.setattr)
    small = workloads.Workload(lambda convert: workloads.Rows((8, 3, 32, 32), convert), 2)
    monkeypatch.setitem(workloads.WORKLOADS, "images", small)
    monkeypatch.setattr("torch.accelerator.current_accelerator", lambda **_: torch.device("cpu"))
    figures = training.measure("loaderproof", steps=4)
    assert 0 < figures["wait ms/step"] < 1e3 / figures["steps/s"]


def test_chart_shows_the_ratio(tmp_path):
    chart.draw(speeds(torch=[100], loaderproof=[1230]), tmp_path / "speed.svg")
    assert "12.3×" in (tmp_path / "speed.svg").read_text()
