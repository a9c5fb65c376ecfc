"""The borders between verdicts, on made-up histories."""

import pytest

from loaderproof.checkers import judge
from loaderproof.checkers.case import Case
from loaderproof.faults.signals import kill
from loaderproof.faults.steps import after_batch, scenario
from loaderproof.harness.observe.clock import Clock, Moment
from loaderproof.model import events, plain
from loaderproof.model.history import History
from loaderproof.model.schedule import Scenario
from loaderproof.report.markup import printable
from loaderproof.scenarios import CATALOGUE

FAULTY = scenario("test/faulty", "", after_batch(1, kill("worker")), batches=2, batch_size=1)
FAULT = events.Fault(signal="SIGKILL", target="worker")
CTRL_C = events.Fault(signal="SIGINT", target="group")
ERROR, DONE, EXITING, INTERRUPTED = (
    events.Error(),
    events.Done(),
    events.Exiting(),
    events.Interrupted(),
)
LATE = events.Late(idle=5)
SWALLOWED = "Exception ignored in atexit callback\nKeyboardInterrupt:\n"


def status(code):
    return events.Exit(code)


@pytest.mark.parametrize(
    ("happened", "stderr", "expected"),
    [
        ([FAULT, DONE, status(0)], "", []),
        ([FAULT, DONE, status(0)], "restarting a worker\n", []),
        ([FAULT, DONE, status(0)], "restarting a worker\n" * 21, ["noise"]),
        ([FAULT, DONE, status(0)], "Traceback (most recent call last):\n", ["noise"]),
        ([FAULT, ERROR, DONE, status(0)], "Traceback (most recent call last):\n", ["clean error"]),
        ([FAULT, ERROR, events.Missed(), DONE, status(0)], "", ["clean error"]),
        ([FAULT, events.Missed(), DONE, status(0)], "", ["unknown"]),
        ([DONE, status(0)], "", ["unknown"]),
        ([ERROR, FAULT, DONE, status(0)], "", ["abort"]),
        ([FAULT, events.Saving(), ERROR, DONE, status(0)], "", ["abort"]),
        ([FAULT, DONE, status(1)], "", ["abort"]),
        ([FAULT, DONE, status(-9)], "", ["abort"]),
        ([events.Fault(signal="SIGKILL", target="trainer"), status(-9)], "", []),
        ([CTRL_C, INTERRUPTED, EXITING, status(-2)], "", []),
        ([CTRL_C, INTERRUPTED, INTERRUPTED, status(-2)], "", ["abort"]),
        ([CTRL_C, ERROR, DONE, status(0)], "", ["lost interrupt", "clean error"]),
        ([CTRL_C, DONE, EXITING, status(0)], SWALLOWED, ["lost interrupt", "noise"]),
        ([DONE, EXITING, CTRL_C, status(0)], SWALLOWED, []),
        ([CTRL_C, INTERRUPTED, EXITING, status(-6)], "", ["abort"]),
        ([FAULT, LATE, DONE, status(0)], "", ["slow"]),
        ([FAULT, ERROR, LATE, DONE, status(0)], "", ["clean error", "slow"]),
        ([FAULT, LATE, events.Stall(idle=26, prompt=7)], "", ["hang"]),
        ([FAULT, events.Stall(idle=24, prompt=7)], "", ["unknown"]),
        ([FAULT, events.Stall(idle=26, prompt=7, workers=4)], "", ["unknown"]),
        ([FAULT, events.Stall(wall=38, prompt=7, allowance=30)], "", ["hang"]),
        ([FAULT, events.Stall(retries=101)], "", ["hang"]),
        ([events.Missed(), LATE, DONE, status(0)], "", ["unknown", "slow"]),
        ([FAULT, events.Cut(1), DONE, status(0)], "one long line\n", ["noise"]),
        ([FAULT, ERROR, events.Limit(), status(-9)], "Exception in thread", ["unknown"]),
        ([events.BadData(), events.Limit()], "", ["wrong data", "unknown"]),
    ],
)
def test_verdict(happened, stderr, expected):
    findings = judge(Case(FAULTY, History(tuple(happened), stderr)))
    assert [finding.outcome.value for finding in findings] == expected


def test_deadline_counts_idle_time_and_bounds_busy_time():
    clock, start = Clock(floor=1), Moment(0, 0)
    clock.now = Moment(0, 2)
    clock.end_warm_up()
    for now, passed in [(Moment(0.9, 31), False), (Moment(1.1, 1.1), True), (Moment(0, 33), True)]:
        clock.now = now
        assert clock.has_passed(1, start) == passed


def test_grace_is_for_idle_time_only():
    clock, start = Clock(floor=1), Moment(0, 0)
    clock.end_warm_up()
    for now, passed in [(Moment(20, 45), False), (Moment(22, 22), True), (Moment(0, 27), True)]:
        clock.now = now
        assert clock.has_passed(1, start, grace=20) == passed


def test_every_scenario_survives_json():
    for original in CATALOGUE:
        assert plain.loads(Scenario, plain.dumps(original)) == original


@pytest.mark.parametrize(
    ("raw", "complaint"),
    [
        (b"[]", r"history can't be \[\]"),
        (b"{}", "history lacks 'events'"),
        (b'{"events": [], "extra": 1}', "unknown field 'extra'"),
        (b'{"events": [{"type": "dance"}]}', r"history.events\[0\].type can't be \"dance\""),
        (b'{"events": [{"type": "os:system"}]}', "type can't be"),
        (b'{"events": [{"type": "Done", "pid": true}]}', "pid can't be true"),
    ],
)
def test_malformed_data_names_its_place(raw, complaint):
    with pytest.raises(plain.FormatError, match=complaint):
        plain.loads(History, raw)


def test_control_characters_are_shown_and_not_obeyed():
    assert printable("a\x1b[2J\r\n\tb") == "a\\x1b[2J\\r\n\tb"


@pytest.mark.parametrize(("is_traced", "is_a_hang"), [(False, True), (True, False)])
def test_work_that_our_tracer_slows_down_gets_more_time(is_traced, is_a_hang):
    clock = Clock(floor=1)
    clock.now = start = Moment(idle=0, wall=10)
    clock.end_warm_up(is_traced=is_traced)
    clock.now = Moment(idle=0, wall=120)
    assert clock.has_passed(7, start) == is_a_hang
