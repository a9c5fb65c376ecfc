"""All of stderr is judged, however long it is."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loaderproof import checkers
from loaderproof.checkers.case import Case
from loaderproof.faults.steps import scenario
from loaderproof.harness.observe.transcript import Transcript
from loaderproof.harness.subjects.command import CommandAdapter
from loaderproof.model import events
from loaderproof.model.history import History
from loaderproof.model.schedule import Subject
from loaderproof.model.verdict import Outcome
from loaderproof.scenarios import commands

ALARM = "Exception ignored in: <function Loader.__del__>"
CHATTER = "step 1234: all is well\n"


def excerpt(text, chunk=65536):
    transcript, raw = Transcript(), text.encode()
    for start in range(0, len(raw), chunk):
        transcript.add(raw[start : start + chunk])
    return transcript.excerpt()


def judged_as_a_program(stderr, usual):
    control = History((events.Exit(0),), excerpt(usual).text)
    history = History((events.Fault(), events.Exit(0)), excerpt(stderr).text)
    findings = checkers.judge(Case(commands.SCENARIOS[0], history, [control], CommandAdapter.terms))
    return [finding.summary for finding in findings]


def test_abort_message_in_the_middle_of_a_flood_is_found_and_the_end_is_kept(runner):
    subject = Subject("loader", "fixtures.demanding_loaders:buries_an_abort")
    trial = runner.run_trial(subject, scenario("test/plain", "", batches=2), 0)
    assert [(finding.outcome, finding.summary) for finding in trial.findings] == [
        (Outcome.ABORT, "the trainer died of SIGABRT: Fatal Python error: buried"),
        (Outcome.NOISE, "on stderr: Fatal Python error: buried"),
    ]
    assert trial.history.stderr.endswith("the very end\n")
    assert "bytes cut]" in trial.history.stderr
    assert trial.history.of(events.Cut)[0].size > 300_000


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    filler=st.sampled_from([CHATTER, "\r 57%|█████     |", "x" * 20, "ValueError: usual\n"]),
    before=st.integers(0, 9000),
    after=st.integers(0, 9000),
    chunk=st.integers(500, 65536),
)
def test_alarm_is_kept_wherever_it_is(filler, before, after, chunk):
    assert f"{ALARM}\n" in excerpt(f"{filler * before}{ALARM}\n{filler * after}", chunk).text


def test_short_output_is_kept_whole_and_long_output_is_bounded():
    assert excerpt(CHATTER * 100).text == CHATTER * 100
    whole = CHATTER * 200_000
    kept = excerpt(whole)
    lines = kept.text.splitlines(keepends=True)
    (mark,) = set(lines) - {CHATTER}
    assert mark == f"[… {kept.bytes_cut:,} bytes cut]\n"
    assert len(kept.text) - len(mark) == len(whole) - kept.bytes_cut < 120_000


@pytest.mark.parametrize("usual", [CHATTER, "Exception ignored in: <x 0x1f>\n"])
def test_program_is_blamed_for_a_new_alarm_and_not_for_its_usual_ones(usual):
    flood = usual * 10_000
    assert judged_as_a_program(f"{flood}{ALARM}\n{flood}", flood) == [f"on stderr: {ALARM}"]
    assert judged_as_a_program(flood * 2, flood) == []


def test_too_many_different_alarms_are_owned_up_to():
    words = [f"{n:016b}".replace("0", "a").replace("1", "b") for n in range(9000)]
    kept = excerpt("".join(f"Exception in thread {word}\n" for word in words))
    assert not kept.has_every_alarm
    assert len(kept.text) < 150_000
    assert excerpt("".join(f"KeyError: {word}\n" for word in words)).has_every_alarm
