"""``replay`` and ``report``, from the file that ``check`` saved."""

import json
from pathlib import Path

import pytest

from fixtures.checks import ROOT
from loaderproof import checkers, scenarios
from loaderproof.checkers.case import Case
from loaderproof.cli import main
from loaderproof.model import migrations
from loaderproof.model.action import Action
from loaderproof.model.events import Event
from loaderproof.model.plain import from_plain, to_plain
from loaderproof.model.verdict import Outcome
from loaderproof.report import files

pytestmark = pytest.mark.usefixtures("shared_zygote")

STORED = ROOT / "fixtures/stored/failure-v1.json"
BROKEN, FIXED = "fixtures.fair_loaders:gives_up_at_once", "loaderproof:DataLoader"


def changed(change):
    content = json.loads(STORED.read_text())
    change(content)
    return json.dumps(content).encode()


def with_subject(folder, name):
    """The stored failure without its race, in which torch now and then leaks or hangs.

    Its SIGCHLD handler raises at any line of the start-up, so the kill moves into a sample.
    """

    def change(content):
        content["subject"].update(name=name)
        content["scenario"]["schedule"]["steps"][0].update(point="sample", index=41)

    path = folder / "failure.json"
    path.write_bytes(changed(change))
    return str(path)


def first_action(content):
    return content["scenario"]["schedule"]["steps"][0]["actions"][0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_opens_whole(tmp_path, encoding):
    path = tmp_path / "failure.json"
    path.write_text(STORED.read_text(), encoding, newline="\r\n")
    failure = files.read_failure(path)
    stored = json.loads(STORED.read_text())
    assert failure.scenario.name == "kill/worker-starting"
    assert failure.trial.outcome is Outcome.CLEAN_ERROR
    assert len(failure.trial.history.events) == len(stored["trial"]["history"]["events"])


def leaves(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in leaves(item)]
    return [value]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_earlier_version_opens_whole_and_is_judged_as_it_was(version):
    path = STORED.with_name(f"failure-v{version}.json")
    stored, failure = json.loads(path.read_text()), files.read_failure(path)
    (today,) = scenarios.select([failure.scenario.name], ["loader"])
    assert failure.scenario == today
    for old, event in zip(
        stored["trial"]["history"]["events"], failure.trial.history.events, strict=True
    ):
        kept = [*leaves(to_plain(event)), ""]
        assert all(leaf in kept for leaf in leaves(old)[1:] if leaf != "the blocked samples go on")
    found = checkers.judge(Case(failure.scenario, failure.trial.history))
    needs_no_control = [f for f in failure.trial.findings if f.kind != "changed"]
    assert [(f.outcome, f.kind, f.summary) for f in found] == [
        (f.outcome, f.kind, f.summary) for f in needs_no_control
    ]


def test_newest_version_opens_unchanged():
    path = STORED.with_name("failure-v4.json")
    read = {"format": "loaderproof-failure", "version": 4, **to_plain(files.read_failure(path))}
    assert read == json.loads(path.read_text())


def test_every_action_and_event_of_version_3_becomes_todays():
    """The file pairs one of each, as version 3 stored it, with its present form."""
    pairs = json.loads(STORED.with_name("types-v3-to-v4.json").read_text())
    assert [migrations._action(old) for old, _ in pairs["actions"]] == [
        n for _, n in pairs["actions"]
    ]
    assert [migrations._event(old) for old, _ in pairs["events"]] == [n for _, n in pairs["events"]]
    assert len({type(from_plain(Action, new)) for _, new in pairs["actions"]}) == 34
    assert len({type(from_plain(Event, new)) for _, new in pairs["events"]}) == 32


BAD_FILES = {
    "can't be read": None,
    "is damaged or is not JSON": STORED.read_bytes()[:500],
    "is not a saved failure": b'{"format": "loaderproof-results", "version": 1}',
    "format version 5": changed(lambda content: content.update(version=5, novelty=1)),
    "lacks 'trial'": changed(lambda content: content.pop("trial")),
    "did not fail": changed(lambda content: content["trial"].update(findings=[])),
    "not MODULE:ATTR": changed(lambda content: content["subject"].update(name="os:x; import y")),
    "can't send 'SIGKILL)'": changed(lambda c: first_action(c).update(what="SIGKILL)")),
}


@pytest.mark.parametrize("command", [["replay"], ["report", "--out", "report"]], ids=" ".join)
@pytest.mark.parametrize("complaint", BAD_FILES)
def test_bad_file_gets_one_line(tmp_path, monkeypatch, capsys, command, complaint):
    monkeypatch.chdir(tmp_path)
    if BAD_FILES[complaint] is not None:
        (tmp_path / "bad.json").write_bytes(BAD_FILES[complaint])
    assert main([*command, "bad.json"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("loaderproof: bad.json ")
    assert complaint in line
    assert not (tmp_path / "report").exists()


def test_replay_fails_again_and_holds_once_the_loader_is_fixed(tmp_path, capsys):
    assert main(["replay", with_subject(tmp_path, BROKEN)]) == 1
    assert "now:   clean error" in capsys.readouterr().out
    assert main(["replay", with_subject(tmp_path, FIXED)]) == 0
    assert "saved: clean error\nnow:   recovered" in capsys.readouterr().out


@pytest.mark.costly
def test_report_states_the_rate_that_it_measured_and_spares_edits(tmp_path, capsys):
    arguments = ["report", with_subject(tmp_path, BROKEN), "--out", str(tmp_path), "--trials", "1"]
    assert main(arguments) == 0
    issue = (tmp_path / "issue.md").read_text()
    for part in (
        "in 1 of 1 runs",
        (tmp_path / "repro.py").read_text().strip(),
        "Traceback (most recent call last)",
        "### Versions",
        "PyTorch version: ",
    ):
        assert part in issue
    assert str(tmp_path) not in issue
    assert main(arguments) == 2
    assert "may hold your edits" in capsys.readouterr().err
    assert (tmp_path / "issue.md").read_text() == issue


def test_report_takes_several_files_and_goes_on_past_one_that_fails(
    tmp_path, capsys, no_collect_env
):
    names = [
        str(Path(with_subject(tmp_path, subject)).rename(tmp_path / f"{name}.json"))
        for name, subject in {"fixed": FIXED, "broken": BROKEN}.items()
    ]
    assert main(["report", *names, "--out", str(tmp_path / "out"), "--trials", "1"]) == 1
    out = capsys.readouterr().out
    assert "did not reproduce the failure: 0 of 1" in out
    assert "a wish for recovery" in out
    assert "in 0 of 1 runs" in (tmp_path / "out/fixed/repro.py").read_text()
    assert [path.parent.name for path in tmp_path.glob("out/*/issue.md")] == ["broken"]
