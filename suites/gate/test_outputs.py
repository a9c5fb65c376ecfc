"""The four files of ``--out``, for a subject that does its worst with what it prints."""

import dataclasses
import html.parser
import json
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from fixtures import trials
from loaderproof import scenarios
from loaderproof.model import events
from loaderproof.model.history import History, Life
from loaderproof.model.ruling import Ruling, Run, Standing
from loaderproof.model.verdict import Finding, Outcome, Result, Trial
from loaderproof.report import files, junit, lanes, page, summary

NASTY = (
    'MARK"><script>alert(1)</script></pre></details>]]><img src=x onerror=y> {{ 7*7 }} | @team #1\n'
    "```\n# heading [link](http://example.com)\n````\n\x00\x07\x1b[2J\r\x85\u202e\ud800\uffff"
)
NOT_TEXT = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e\ud800\uffff]")


def run_with(text, count=1):
    notes = tuple(kind(text, pid=2, time=0.5) for kind in (events.Log, events.Error, events.Fault))
    history = History(notes, text, (Life(2, "trainer", text, 0, 1),))
    trial = Trial(0, history, (Finding(Outcome.ABORT, text, (text,), text),))
    results = [Result(trials.SUBJECT, s, (trial,)) for s in scenarios.CATALOGUE[:count]]
    return Run([Ruling.by_requirement(result, "safety") for result in results], "safety", 1)


def parsed(markup):
    """Its tags, their attributes, and its text."""
    parser, tags, attributes, text = html.parser.HTMLParser(), set(), set(), []
    parser.handle_starttag = lambda tag, pairs: (tags.add(tag), attributes.update(dict(pairs)))
    parser.handle_data = text.append
    parser.feed(markup)
    return tags, attributes, "".join(text)


def as_html(run):
    return MarkdownIt("commonmark").enable("table").render(summary.render(run))


@pytest.mark.parametrize("render", [page.render, as_html, junit.render])
def test_output_adds_no_markup_and_no_control_character(render):
    output = render(run_with(NASTY))
    *structure, text = parsed(output)
    assert structure == list(parsed(render(run_with("harmless")))[:2])
    assert not NOT_TEXT.search(output)
    assert "<script>alert(1)</script>" in text
    assert r"\x00\x07\x1b[2J\r\x85\u202e\ud800\uffff" in text


def test_json_holds_it_as_text(tmp_path):
    (tmp_path / "failures").mkdir()
    files.write(tmp_path, run_with(NASTY + "x" * 1_000_000))
    (row,) = json.loads((tmp_path / "results.json").read_text())["results"]
    assert not NOT_TEXT.search(row["note"] + row["trials"][0]["findings"][0]["summary"])
    assert (tmp_path / "results.json").stat().st_size < 10_000


@pytest.mark.parametrize(
    ("render", "most"),
    [(summary.render, 65_536), (junit.render, 400_000), (page.render, 1_200_000)],
)
def test_flood_is_capped(render, most):
    output = render(run_with("a long line of output " * 2000 + "\nand another\n" * 500, count=20))
    assert len(output) < most
    assert "left out" in output


def test_page_loads_nothing_and_runs_nothing():
    output = page.render(run_with("harmless"))
    tags, attributes, _ = parsed(output)
    assert not tags & {"script", "link", "img", "iframe"}
    assert "src" not in attributes
    targets = re.findall(r'href="#([^"]*)"', output)
    assert len(targets) == output.count("href=") > 0
    assert all(f'id="{target}"' in output for target in targets)


def test_junit_counts_and_never_passes_what_did_not_hold():
    plain = [
        Ruling.by_requirement(trials.result(now), "safety")
        for now in ("", "hang", "unknown", "not applicable")
    ]
    excused = [dataclasses.replace(plain[1], standing=s) for s in (Standing.KNOWN, Standing.BETTER)]
    run = Run([*plain, *excused, plain[1].without_a_say()], "safety", 1)
    (suite,) = ElementTree.fromstring(junit.render(run).encode())
    tags = [[child.tag for child in case] for case in suite]
    assert tags == [[], ["failure"], ["error"], ["skipped"], ["skipped"], ["skipped"]]
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == list("6113")


def test_each_process_has_a_lane_and_the_fault_is_on_its_victims(runner):
    (scenario,) = scenarios.select(["kill/worker-idle"], ["loader"])
    ours = dataclasses.replace(trials.SUBJECT, name="loaderproof:DataLoader")
    history = runner.run_trial(ours, scenario, 0).history
    drawn = lanes.chart(history).lanes
    workers = {lane.label.partition(" (")[0] for lane in drawn if "worker" in lane.label[:6]}
    assert workers == {"worker 0", "worker 1"}
    (pid,) = history.of(events.Fault)[0].victims
    harness, victim = (lane for lane in drawn if lane.is_eventful)
    assert (harness.label, victim.label) == ("harness", f"worker 0 (pid {pid})")
    assert f"FAULT: SIGKILL to {victim.label}" in "".join(m.title for m in victim.marks.values())
    assert victim.end < drawn[1].end


def test_imports_and_a_hang_leave_room_for_what_happened_between():
    batches = [events.Batch(pid=2, time=9 + n / 100) for n in range(20)]
    chart = lanes.chart(History((*batches, events.Fault(time=9.2), events.Stall(time=34.2))))
    places = [mark.position for mark in chart.lanes[1].marks.values()]
    assert max(places) - min(places) > 60
    assert [text for *_, text in chart.cuts] == ["9.0 s, drawn shorter", "25.0 s, drawn shorter"]


def test_crowd_of_processes_leaves_room_for_the_one_that_was_hit():
    crowd = (events.WorkerStarted(pid=pid) for pid in range(3, 500))
    chart = lanes.chart(History((*crowd, events.Fault(victims=(400,)))))
    assert "worker (pid 400)" in [lane.label for lane in chart.lanes]
    assert (len(chart.lanes), chart.left_out) == (16, 482)
