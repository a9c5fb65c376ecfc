"""Which wait a hang is blamed on, with a clock that the test moves."""

from unittest.mock import Mock

import pytest

from loaderproof.harness.job import TrialJob
from loaderproof.harness.observe.clock import Clock, Moment
from loaderproof.harness.observe.deadlines import Deadlines
from loaderproof.model import events

IDLE, BUSY = Moment(idle=0.25, wall=0.25), Moment(idle=0, wall=0.25)


@pytest.mark.parametrize("first_tick", [IDLE, BUSY], ids=["idle", "busy"])
@pytest.mark.parametrize("goal", ["done", "exit"])
def test_hang_is_named_after_the_deadline_that_it_missed(tmp_path, goal, first_tick):
    """The bound on progress is just as long, so it must not get a tick's head start."""
    job = TrialJob(Mock(), Mock(root=tmp_path), Clock(floor=1), seed=0, calls=Mock())
    deadlines = Deadlines(job, workers=2, patience=0)
    job.record(events.Ready())
    job.record(events.Expected(goal, 2))
    for tick in [first_tick, *[IDLE] * 200]:
        job.clock.now += tick
        deadlines.tick(2, is_held=False)
        if stall := deadlines.hopeless(retries=0):
            break
    assert (stall.goal, stall.idle) == (goal, 25.25)
