"""The pytest plugin. It does nothing unless a test asks for the ``fault_trial`` fixture.

::

    @pytest.mark.loaderproof(loader="my_package:Loader", only="kill/*")
    def test_kills(fault_trial):
        fault_trial.check()
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from loaderproof.harness.runner import Runner
    from loaderproof.model.schedule import Scenario, Subject
    from loaderproof.model.verdict import Requirement

_SIGNATURE = (
    "loaderproof(loader=None, monitor=None, only=(), require='safety', trials=1, seed=0, "
    "scenarios=None)"
)


@dataclasses.dataclass(frozen=True)
class _Case:
    subject: "Subject"
    scenario: "Scenario"
    requirement: "Requirement"
    seeds: range


def _cases(
    *,
    loader: str | None = None,
    monitor: str | None = None,
    only: str | Sequence[str] = (),
    require: "Requirement" = "safety",
    trials: int = 1,
    seed: int = 0,
    scenarios: "Sequence[Scenario] | None" = None,
) -> list[_Case]:
    from loaderproof.model.schedule import Scenario, Subject
    from loaderproof.scenarios import CATALOGUE, select

    subjects = {}
    if loader is not None:
        subjects["loader"] = Subject("loader", loader)
    if monitor is not None:
        subjects["monitor"] = Subject("monitor", monitor)
    if not subjects:
        raise ValueError("name a loader= or a monitor=")
    if require not in ("safety", "recovery"):
        raise ValueError(f"require must be 'safety' or 'recovery', not {require!r}")
    if trials < 1 or seed < 0:
        raise ValueError("trials must be 1 or more, and seed 0 or more")
    kinds = [subject.kind for subject in subjects.values()]
    if scenarios is not None:
        is_list = isinstance(scenarios, list | tuple) and len(scenarios) > 0
        if not is_list or not all(isinstance(item, Scenario) for item in scenarios):
            raise ValueError("scenarios must be a list of what loaderproof.faults.scenario returns")
        if loader is None:
            raise ValueError("scenarios of your own need a loader=")
    selected = select([only] if isinstance(only, str) else only, kinds, scenarios or CATALOGUE)
    return [_Case(subjects[s.kind], s, require, range(seed, seed + trials)) for s in selected]


class FaultTrial:
    """One scenario for one subject."""

    def __init__(self, runner: "Runner", case: _Case) -> None:
        self._runner = runner
        self._case = case

    def check(self) -> str:
        """Run it, and fail or skip the test as its verdict says. Returns the outcome's name."""
        __tracebackhide__ = True
        from loaderproof.harness.runner import SubjectError
        from loaderproof.model.verdict import Outcome
        from loaderproof.report.failure import explain

        case = self._case
        try:
            result = self._runner.run(case.subject, case.scenario, case.seeds)
        except SubjectError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        worst = result.worst
        if failed := result.failures(case.requirement):
            pytest.fail(explain(result, failed[0], case.requirement), pytrace=False)
        if worst.outcome is Outcome.UNKNOWN and not worst.history.of("unavailable"):
            pytest.fail(explain(result, worst, case.requirement), pytrace=False)
        if worst.outcome in (Outcome.UNKNOWN, Outcome.NOT_APPLICABLE):
            pytest.skip(f"{worst.outcome.value}: {worst.findings[0].summary}")
        return str(worst.outcome.value)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_SIGNATURE}: the scenarios for the fault_trial fixture")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("loaderproof")
    if marker is None:
        return
    try:
        if "fault_trial" not in metafunc.fixturenames:
            raise ValueError("the test must take the fault_trial fixture and call its check()")
        cases = _cases(*marker.args, **marker.kwargs)
    except (TypeError, ValueError) as error:
        message = f"{metafunc.definition.name}: bad loaderproof marker: {error}"
        raise pytest.fail.Exception(message, pytrace=False) from None
    ids = [case.scenario.name for case in cases]
    metafunc.parametrize("fault_trial", cases, ids=ids, indirect=True)


@pytest.fixture(scope="session")
def _loaderproof_runner() -> Iterator["Runner"]:
    from loaderproof.harness.runner import Runner

    with contextlib.closing(Runner()) as runner:
        yield runner


@pytest.fixture
def fault_trial(request: Any, _loaderproof_runner: "Runner") -> FaultTrial:
    """Each scenario that the test's ``loaderproof`` marker selects. Call its ``check()``."""
    if not hasattr(request, "param"):
        pytest.fail(f"fault_trial needs @pytest.mark.{_SIGNATURE}", pytrace=False)
    return FaultTrial(_loaderproof_runner, request.param)
