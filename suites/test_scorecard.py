"""The scorecard's own logic. `make scorecard` runs it on the real loaders."""

import dataclasses
import re
from xml.etree import ElementTree

import pytest

from fixtures.checks import ROOT
from loaderproof import adapters, scenarios
from loaderproof.bugs.catalogue import BUGS
from loaderproof.model.history import History, Life
from loaderproof.model.verdict import Finding, Outcome, Trial
from scorecard import cells, readings, site, store
from scorecard.__main__ import main
from scorecard.cells import Grade

LISTED = scenarios.select([], ["loader"])
LEAK = Finding(Outcome.LEAK, "some", kind="descriptors")
LITTER = Finding(Outcome.LEAK, "some", kind="temp files")
ERROR = Finding(Outcome.CLEAN_ERROR, "<b>oops</b>", kind="OSError")
MISSED = Finding(Outcome.UNKNOWN, "the fault did not land")


def save(folder, loader, name, *findings):
    (scenario,) = scenarios.select([name], ["loader"])
    history = History((), "<script>", (Life(1, "trainer", "python", 0, 1),))
    store.save(folder, store.Record(loader, {loader: "<1>"}, scenario, Trial(0, history, findings)))


@pytest.mark.parametrize(
    ("plain", "findings", "grade"),
    [
        ((), (), Grade.RECOVERED),
        ((), (LITTER, ERROR), Grade.UNTIDY),
        ((), (LITTER, LEAK, ERROR), Grade.FAILED),
        ((), (LITTER, MISSED), Grade.UNKNOWN),
        ((LEAK,), (LEAK, ERROR), Grade.ERROR),
    ],
)
def test_grades(tmp_path, plain, findings, grade):
    save(tmp_path, "torch", "data/two-epochs", *plain)
    save(tmp_path, "torch", "kill/worker-idle", *findings)
    first, second = cells.column(tmp_path, "torch", LISTED)
    assert (first.grade, second.grade) == (Grade.FAILED if plain else Grade.RECOVERED, grade)


def test_page_links_every_cell_keeps_text_as_text_and_owns_up(tmp_path):
    save(tmp_path, "loaderproof", "kill/worker-idle", ERROR)
    save(tmp_path, "torch", "kill/worker-idle")
    save(tmp_path, "torch", "data/views-kept", dataclasses.replace(LEAK, kind="threads"))
    assert (
        main(["--page-only", "--out", str(tmp_path)]) == 1
    )  # for the failure that nobody has read
    index = (tmp_path / "index.html").read_text()
    assert "1 failures have not been read" in index
    assert re.search(r"(?s)kill/worker-idle: ours is .*?clean error.*?Better:.*?>torch<", index)
    pages = {tmp_path / link for link in re.findall(r'href="(cells/.*?)"', index)}
    assert pages == set(tmp_path.glob("cells/*.html"))
    assert len(pages) == 3
    for text in (index, *(page.read_text() for page in pages)):
        assert not re.search("<script>|<b>oops|<1>", text)
    assert (
        len([compile(path.read_text(), path, "exec") for path in tmp_path.glob("cells/*.py")]) == 2
    )
    words = list(ElementTree.parse(tmp_path / "scorecard.svg").getroot().itertext())
    assert {"1/2", "1/1", "<1>"} <= set(words)


@pytest.mark.usefixtures("shared_zygote")
def test_finished_parts_are_reused_until_a_version_changes(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(site, "write", lambda *_: None)

    def trials(*globs):
        assert main(["torch", "--here", f"--out={tmp_path}", *(f"--only={g}" for g in globs)]) == 0
        return re.findall(r"\] torch (\S+):", capsys.readouterr().out)

    assert trials("data/views-kept") == ["data/views-kept"]
    assert trials("data/views-kept", "resume/random") == ["resume/random"]
    monkeypatch.setattr(adapters, "version", lambda package: "99")
    assert trials("resume/random") == ["resume/random"]


def test_readings_name_only_what_exists():
    for reading in readings.READINGS:
        assert set(reading.loaders.split()) <= set(adapters.BUILT_IN)
        assert scenarios.select(reading.scenarios.split(), ["loader"])
        assert reading.bug in ("", *(bug.name for bug in BUGS))


def test_every_loader_is_in_the_readmes_picture():
    words = set(ElementTree.parse(ROOT / "docs/scorecard.svg").getroot().itertext())
    assert set(adapters.BUILT_IN) <= words
