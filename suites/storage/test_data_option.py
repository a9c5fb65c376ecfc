"""``loaderproof check --data PATH -- COMMAND``."""

import functools
import json
import os
import random
import shlex
import sys
from pathlib import Path

import pytest

from fixtures.checks import ROOT
from fixtures.trapped import serving
from loaderproof import checkers, scenarios
from loaderproof.checkers.case import Case
from loaderproof.cli import gating, main
from loaderproof.gate.settings import Settings
from loaderproof.harness.subjects.command import CommandAdapter
from loaderproof.model import events
from loaderproof.model.history import History

TRAIN = [sys.executable, str(ROOT / "fixtures/scripts/stored_training.py")]


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch, shared_zygote, quick_interpreters):
    monkeypatch.chdir(tmp_path)
    for folder in ("da,ta", "unused", "out"):
        os.mkdir(folder)
    files = {Path(f"da,ta/{n}.bin"): random.Random(n).randbytes(10_000) for n in range(8)}
    files[Path("out/model.bin")] = b"the best so far"
    for path, content in files.items():
        path.write_bytes(content)
    yield
    assert {path: path.read_bytes() for path in files} == files


def check(options, words):
    """The status, and for each scenario what results.json has of its first subject."""
    command = ["check", "--yes", "--out=results", *options.split(), "--", *TRAIN, *words.split()]
    status, results = main(command), json.loads(Path("results/results.json").read_text())["results"]
    return status, [(r["scenario"].removeprefix("storage/"), r["outcome"]) for r in results]


def test_script_that_trains_on_zeros_is_caught_and_the_users_files_stay(
    namespaces, no_collect_env, capsys
):
    options = "--data da,ta --data unused --data out --only */read-error-once --only */disk-full"
    assert check(options, "da,ta zeros deletes saves") == (
        1,
        [
            ("read-error-once@da,ta", "wrong data"),
            ("read-error-once@unused", "unknown"),
            ("read-error-once@out", "not applicable"),
            ("disk-full@da,ta", "not applicable"),
            ("disk-full@unused", "not applicable"),
            ("disk-full@out", "damage"),
        ],
    )
    out = capsys.readouterr().out
    assert f"batch 0 of iterator 1 differs after the fault in {os.getcwd()}/da,ta/0.bin" in out
    assert "it said nothing of that on stderr" in out
    assert "the program never reads unused" in out
    assert "out/model.bin has 0 of 1000 bytes" in out
    replay = next(line for line in out.splitlines() if "replay:" in line)
    assert {"storage/read-error-once", "--data=da,ta"} <= set(shlex.split(replay))

    (saved,) = Path("results/failures").glob("*read-error-once*")
    assert main(["report", str(saved), "--yes", "--trials=1", "--out=report"]) == 0
    assert os.getcwd() not in Path("report/repro.py").read_text()


def test_clear_error_is_safe_and_hardening_recovers_over_http():
    with serving("da,ta") as url:
        status, results = check(f"--harden --data {url}/some/path --only */http-reset", url)
    assert (status, results) == (0, [("http-reset", "clean error"), ("http-reset", "recovered")])


@pytest.mark.costly
def test_where_there_is_no_layer_a_change_is_refused(monkeypatch, capsys):
    monkeypatch.setattr(gating, "Runner", functools.partial(gating.Runner, namespaces=False))
    options = "--data da,ta --only */read-error-once --only */short-reads"
    assert check(options, "da,ta zeros deletes no-workers") == (
        3,
        [("read-error-once", "unknown"), ("short-reads", "recovered")],
    )
    assert "the program was kept from changing" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--data da,ta", "--data needs a command"),
        ("--data absent -- true", "there is no file or folder 'absent'"),
        ("--data s3://key:secret@bucket -- true", "name its endpoint"),
        ("--only storage/* -- true", "'storage/*' needs --data PATH"),
        ("--data da,ta --only */http-* -- true", "needs --data http://HOST:PORT"),
        ("--yes --data / -- true", "holds the trials' own files"),
    ],
)
def test_bad_usage(capsys, words, complaint):
    assert main(["check", *words.split()]) == 2
    err = capsys.readouterr().err
    assert complaint in err
    assert "secret" not in err


def test_storage_scenarios_come_only_with_data_and_urls_lose_their_secrets():
    def selected(**values):
        settings = Settings.checked({"command": "true", **values}, Path())
        return [s for s in settings.select(settings.judged) if s.name.startswith("storage/")]

    assert selected() == []
    over_http = selected(data="HTTPS://user:secret@Example.invalid/a?b=secret")
    assert {s.schedule.actions[0].path for s in over_http} == {"https://example.invalid:443"}
    assert all("http" in s.name for s in over_http)
    assert not any("http" in s.name for s in selected(data=[Path("da,ta"), "./da,ta/"]))


def run_of(*batches, status=0, fault=True):
    seen = [events.Fault("EIO", file="/data/0"), events.Error("OSError")] if fault else []
    seen += [events.Batch((), batch[-1], f"iterator {len(batch)}") for batch in batches]
    return History((*seen, events.Exit(status)))


@pytest.mark.parametrize(
    ("history", "second_control", "outcomes"),
    [
        (run_of(*"abc"), "abc", []),
        (run_of("a", "+b", "+c"), "abc", []),  # it went on with a new iterator
        (run_of(*"ac"), "abc", ["wrong data"]),
        (run_of(*"ab"), "abc", ["wrong data"]),
        (run_of(*"ax", status=1), "abc", ["clean error"]),
        (run_of(*"abc"), "xyz", ["unknown"]),
        (run_of(*"pq"), "xyz", ["wrong data"]),
    ],
)
def test_verdict(history, second_control, outcomes):
    (scenario,) = scenarios.select(["storage/read-error-once"], ["command"])
    controls = [run_of(*digests, fault=False) for digests in ("abc", second_control)]
    findings = checkers.judge(Case(scenario, history, controls, CommandAdapter.terms))
    assert [finding.outcome.value for finding in findings] == outcomes
