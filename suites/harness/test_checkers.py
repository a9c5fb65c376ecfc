"""The borders between verdicts, on histories written out by hand."""

import pytest

from loaderproof.checkers import judge
from loaderproof.harness.clock import Clock, Moment
from loaderproof.model import plain
from loaderproof.model.history import Event, History
from loaderproof.model.schedule import Scenario
from loaderproof.report.markup import printable
from loaderproof.scenarios import CATALOGUE
from loaderproof.scenarios.vocabulary import after_batch, kill, scenario

FAULTY = scenario("test/faulty", "", after_batch(1, kill("worker")), batches=2, batch_size=1)
FAULT = Event("fault", details=("SIGKILL", "worker"))
CTRL_C = Event("fault", details=("SIGINT", "group"))
ERROR, DONE, EXITING, INTERRUPTED = map(Event, ("error", "done", "exiting", "interrupted"))
LATE = Event("late", numbers=(5000,))
SWALLOWED = "Exception ignored in atexit callback\nKeyboardInterrupt:\n"


def status(code):
    return Event("exit", numbers=(code,))


@pytest.mark.parametrize(
    ("events", "stderr", "expected"),
    [
        ([FAULT, DONE, status(0)], "", []),
        ([FAULT, DONE, status(0)], "restarting a worker\n", []),
        ([FAULT, DONE, status(0)], "restarting a worker\n" * 21, ["noise"]),
        ([FAULT, DONE, status(0)], "Traceback (most recent call last):\n", ["noise"]),
        ([FAULT, ERROR, DONE, status(0)], "Traceback (most recent call last):\n", ["clean error"]),
        ([FAULT, ERROR, Event("missed"), DONE, status(0)], "", ["clean error"]),
        ([FAULT, Event("missed"), DONE, status(0)], "", ["unknown"]),
        ([DONE, status(0)], "", ["unknown"]),
        ([ERROR, FAULT, DONE, status(0)], "", ["abort"]),
        ([FAULT, Event("saving"), ERROR, DONE, status(0)], "", ["abort"]),
        ([FAULT, DONE, status(1)], "", ["abort"]),
        ([FAULT, DONE, status(-9)], "", ["abort"]),
        ([Event("fault", details=("SIGKILL", "trainer")), status(-9)], "", []),
        ([CTRL_C, INTERRUPTED, EXITING, status(-2)], "", []),
        ([CTRL_C, INTERRUPTED, INTERRUPTED, status(-2)], "", ["abort"]),
        ([CTRL_C, ERROR, DONE, status(0)], "", ["lost interrupt", "clean error"]),
        ([CTRL_C, DONE, EXITING, status(0)], SWALLOWED, ["lost interrupt", "noise"]),
        ([DONE, EXITING, CTRL_C, status(0)], SWALLOWED, []),
        ([CTRL_C, INTERRUPTED, EXITING, status(-6)], "", ["abort"]),
        ([FAULT, LATE, DONE, status(0)], "", ["slow"]),
        ([FAULT, ERROR, LATE, DONE, status(0)], "", ["clean error", "slow"]),
        ([FAULT, LATE, Event("stall")], "", ["hang"]),
        ([Event("missed"), LATE, DONE, status(0)], "", ["unknown", "slow"]),
        ([FAULT, Event("cut"), DONE, status(0)], "one long line\n", ["noise"]),
        ([FAULT, ERROR, Event("limit"), status(-9)], "Exception in thread", ["unknown"]),
        ([Event("bad-data"), Event("limit")], "", ["wrong data", "unknown"]),
    ],
)
def test_verdict(events, stderr, expected):
    findings = judge(FAULTY, History(tuple(events), stderr))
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
        (b'{"events": [{"kind": "dance"}]}', r"history.events\[0\].kind can't be \"dance\""),
        (b'{"events": [{"kind": "exit", "pid": true}]}', "pid can't be true"),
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
