"""Takes examples from Hypothesis. Trials are slow and racy, so it does not run them itself."""

import itertools
import tempfile
from collections.abc import Hashable, Iterator
from typing import Any, TypeVar

import hypothesis
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir

T = TypeVar("T", bound=Hashable)

_EXAMPLES_PER_ROUND = 200


def mostly(usual: Any, times: int, *others: Any) -> st.SearchStrategy[Any]:
    return st.sampled_from([usual] * times + list(others))


def _one_round(strategy: st.SearchStrategy[T], seed: str) -> list[T]:
    drawn = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=_EXAMPLES_PER_ROUND,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def collect(example: T) -> None:
        drawn.append(example)

    with tempfile.TemporaryDirectory() as scratch:
        set_hypothesis_home_dir(scratch)  # or it leaves a folder in the user's
        try:
            collect()
        finally:
            set_hypothesis_home_dir(None)
    return drawn


def endless(strategy: st.SearchStrategy[T], seed: int) -> Iterator[T]:
    """Without end, and none twice."""
    seen = set()
    for number in itertools.count():
        for example in _one_round(strategy, f"{seed}/{number}"):
            if example not in seen:
                seen.add(example)
                yield example
