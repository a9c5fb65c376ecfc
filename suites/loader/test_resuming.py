"""A resumed StatefulDataLoader against the unbroken run."""

import random

import pytest
import torch

from fixtures import resumable
from fixtures.resumable import seen, train


@pytest.mark.parametrize("seed", range(24))
def test_resumed_run_is_the_unbroken_one(seed, caplog):
    choose = random.Random(seed)
    case = resumable.draw_case(choose)
    steps = list(train(case.loader()))
    if seed % 3 == 0:
        assert seen(steps) == seen(train(case.loader(torch.utils.data.DataLoader), saves=False))
    for _ in range(3):
        edge = next((i for i, (step, _) in enumerate(steps) if step == "end"), 1)
        cut = choose.choice([0, 1, 2, edge - 1, edge, *choose.choices(range(len(steps)), k=4)])
        cut = min(cut, len(steps) - 1)
        expected, steps = seen(steps[cut + 1 :]), list(train(case.loader(), steps[cut][1]))
        assert seen(steps) == expected, (case, cut)
    assert caplog.messages == []
