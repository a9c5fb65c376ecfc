"""Each version of each stored format has a sample, and what reads an old one reads the new."""

import json
import re

import pytest

from bench import tables
from bench.results import Results
from fixtures import trials
from fixtures.checks import ROOT, fields_of
from loaderproof.cli import main
from loaderproof.gate import baseline_file
from loaderproof.model.ruling import Ruling, Run, Standing
from loaderproof.model.verdict import Outcome
from loaderproof.monitor import log
from loaderproof.report import files
from loaderproof.why import diagnosis

STORED = ROOT / "fixtures/stored"
NEWEST = {
    "baseline": baseline_file.VERSION,
    "failure": files.FAILURE_VERSION,
    "monitor": log.VERSION,
    "results": files.RESULTS_VERSION,
    "why": diagnosis.VERSION,
}


@pytest.mark.parametrize("name", NEWEST)
def test_every_version_has_a_sample(name):
    texts = [path.read_text() for path in sorted(STORED.glob(f"{name}-v*"))]
    versions = [int(re.search(r'version"? ?[:=] ?(\d+)', text)[1]) for text in texts]
    assert versions == list(range(1, NEWEST[name] + 1))


@pytest.mark.parametrize("version", range(1, files.RESULTS_VERSION + 1))
def test_results_still_have_every_field_and_word_of_a_stored_version(tmp_path, version):
    (tmp_path / "failures").mkdir()
    files.write(
        tmp_path, Run([Ruling.by_requirement(trials.result("hang"), "safety")], "safety", 1)
    )
    now = fields_of(json.loads((tmp_path / "results.json").read_text()))
    stored = json.loads((STORED / f"results-v{version}.json").read_text())
    assert fields_of(stored) == now if version == files.RESULTS_VERSION else fields_of(stored) < now
    assert {row["outcome"] for row in stored["results"]} <= {outcome.value for outcome in Outcome}
    assert {row["standing"] for row in stored["results"]} <= {each.value for each in Standing}


def test_benchmark_of_version_1_opens_whole(tmp_path):
    results = Results.load(STORED / "bench-v1.json")
    results.save(tmp_path / "again.json")
    again, stored = (
        json.loads(p.read_text()) for p in (tmp_path / "again.json", STORED / "bench-v1.json")
    )
    assert again == stored
    assert results.machine in tables.render(results)


@pytest.mark.usefixtures("shared_zygote")
def test_released_baseline_passes_where_its_hang_or_leak_is_a_delay(tmp_path):
    (tmp_path / "b.toml").write_text(
        'format = "loaderproof-baseline"\nversion = 1\n[scenarios]\n'
        '"shutdown/break-on-slow-sample" = "hang"\n'
        '"kill/trainer-workers-idle" = ["leak: processes", "leak: temp files"]\n'
    )
    flags = ["--only=shutdown/break-on-slow-sample", "--only=kill/trainer-workers-idle", "--jobs=2"]
    flags += [f"--baseline={tmp_path}/b.toml", f"--out={tmp_path}"]
    assert main(["check", "--loader=fixtures.fair_loaders:waits_three_seconds", *flags]) == 0
    rows = json.loads((tmp_path / "results.json").read_text())["results"]
    assert [row["standing"] for row in rows] == ["better", "better"]
