"""Scenarios of your own, on your own dataset: ``pytest examples/test_my_scenarios.py``."""

import random

import pytest

from loaderproof.faults import after_batch, in_sample, in_worker_start, kill, scenario, send


class Jittered:
    def __len__(self):
        return 100

    def __getitem__(self, index):
        return index + random.random()


SCENARIOS = [
    scenario(
        "mine/replacement-dies-too",
        "A worker is killed, and so is its replacement as it starts",
        in_sample(41, kill("self")),
        in_worker_start(3, kill("self")),
        dataset="examples.test_my_scenarios:Jittered",
    ),
    scenario(
        "mine/preempted",
        "The scheduler warns the whole job in the second epoch",
        after_batch(30, send("USR2", "group")),
        handles=["SIGUSR2"],
        epochs=2,
        persistent=True,
    ),
]


@pytest.mark.loaderproof(loader="loaderproof:DataLoader", scenarios=SCENARIOS, require="recovery")
def test_my_scenarios(fault_trial):
    fault_trial.check()
