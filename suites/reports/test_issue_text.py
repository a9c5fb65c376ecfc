import dataclasses
import getpass
import socket

import pytest
from markdown_it import MarkdownIt

from fixtures.checks import ROOT
from loaderproof.report import files, upstream

FAILURE = files.read_failure(ROOT / "fixtures/stored/failure-v1.json")


@pytest.fixture
def scrub(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", "/data/users/ml")
    monkeypatch.setattr(getpass, "getuser", lambda: "ml")
    monkeypatch.setattr(socket, "gethostname", lambda: "node7.cluster.example")
    return upstream.Scrubber.here(tmp_path)


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ('File "/data/users/ml/train.py"', 'File "~/train.py"'),
        ("/home/other/train.py and /root/x", "~/train.py and ~/x"),
        ("/tmp/torchinductor_ml on node7", "/tmp/torchinductor_<user> on <host>"),
        ("ml@node7.cluster.example", "<user>@<host>"),
        ("html node70 /usr/root/x", "html node70 /usr/root/x"),
        ("\x1b[2J", r"\x1b[2J"),
    ],
)
def test_what_identifies_a_person_or_machine_is_removed(scrub, text, scrubbed):
    assert scrub(text) == scrubbed


def test_backticks_and_markup_stay_text(scrub):
    nasty = "````\n# heading <script>alert(1)</script> [link](x) @someone\n```"
    scenario = dataclasses.replace(FAILURE.scenario, summary=nasty)
    evidence = upstream.Evidence(f"# {nasty}", f"# {nasty}", nasty, 1, 1, nasty)
    issue = upstream.write(dataclasses.replace(FAILURE, scenario=scenario), evidence, scrub)
    html = MarkdownIt().render(issue)
    assert [html.count(tag) for tag in ("<h1", "<h3", "<pre", "<script", "<a ")] == [1, 2, 5, 0, 0]
