"""Scenarios of the user's own. examples/ runs two under pytest."""

import os

import pytest

from loaderproof.faults import after_batch, in_sample, kill, scenario, send
from loaderproof.model.schedule import Subject
from loaderproof.model.verdict import Outcome


class Counting:
    """Its samples depend on state that a replacement worker does not have."""

    count = 0

    def __len__(self):
        return 7

    def __getitem__(self, _):
        self.count += 1
        return {"count": self.count, "name": os.name}


def test_samples_of_the_users_dataset_are_compared_with_a_fault_free_run(runner):
    mine = scenario("mine", "", in_sample(41, kill("self")), dataset=f"{__name__}:Counting")
    forgetful = Subject("loader", "fixtures.broken_loaders:reseeds_replacements")
    trial = runner.run_trial(forgetful, mine, 0)
    assert trial.outcome is Outcome.WRONG_DATA
    assert "contents of batch 10 differ" in trial.findings[0].summary


def test_a_large_batch_is_not_taken_for_lost_samples(runner):
    mine = scenario("mine", "", batch_size=10_000, batches=1, workers=1, sample_bytes=4)
    assert runner.run_trial(Subject("loader", "loaderproof:DataLoader"), mine, 0).findings == ()


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: scenario("a", "b", kill("self")), "a fault needs a place"),
        (lambda: scenario("a", "b", wrokers=3), "'wrokers' is not one of"),
        (lambda: scenario("a", "b", dataset=Counting), "is not MODULE:ATTR"),
        (lambda: scenario("a", "b", start_method="frok"), 'start_method can\'t be "frok"'),
        (lambda: scenario("a", "b", after_batch(1, kill("me"))), 'target can\'t be "me"'),
        (lambda: scenario("a", "b", after_batch(1, kill)), "actions.0. can't be"),
        (lambda: scenario("a", "b", habits=["Shared_lock"]), "did you mean 'shared-lock'"),
        (lambda: scenario("a", "b", habits="command"), "habits must be a list"),
        (lambda: scenario("a", "b", batch_size=10_001), "batch_size can be at most"),
        (lambda: send("SIGTERM", "group"), "can't send 'SIGSIGTERM'"),
    ],
)
def test_mistake_is_named_where_it_is_made(make, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        make()
