"""The pytest plugin. It does nothing unless a test asks for the ``fault_trial`` fixture.

::

    @pytest.mark.loaderproof(loader="my_package:Loader", only="kill/*")
    def test_kills(fault_trial):
        fault_trial.check()
"""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from loaderproof.harness.runner import Runner
    from loaderproof.model.baseline import Baseline
    from loaderproof.model.ruling import Ruling
    from loaderproof.model.schedule import Scenario, Subject
    from loaderproof.model.verdict import Requirement

_SIGNATURE = (
    "loaderproof(loader=None, monitor=None, only=(), require='safety', trials=1, seed=0, "
    "baseline=None, scenarios=None, command=None, data=None)"
)


@dataclasses.dataclass(frozen=True)
class _Case:
    subject: "Subject"
    scenario: "Scenario"
    requirement: "Requirement"
    seeds: range
    baseline: "Baseline | None"
    is_ever_compared: bool  # the baseline lists at least one of the scenarios for this subject


def _cases(
    root: Path,
    /,
    *,
    loader: str | None = None,
    monitor: str | None = None,
    only: str | Sequence[str] = (),
    require: "Requirement | None" = None,
    trials: int | None = None,
    seed: int | None = None,
    baseline: str | os.PathLike[str] | None = None,
    scenarios: "Sequence[Scenario] | None" = None,
    command: str | Sequence[str] | None = None,
    data: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
) -> list[_Case]:
    from loaderproof.gate import baseline_file, referee
    from loaderproof.gate.settings import Settings, of_project
    from loaderproof.model.schedule import Scenario

    given = {
        "loader": loader,
        "monitor": monitor,
        "command": command,
        "data": data,
        "only": only,
        "require": require,
    }
    own = Settings.checked(given | {"trials": trials, "seed": seed, "baseline": baseline}, root)
    settings = own.over(of_project(root))
    subjects = settings.judged
    if not subjects:
        raise ValueError("name a loader=, a monitor= or a command=, here or in [tool.loaderproof]")
    if data is not None and not settings.command:
        raise ValueError("data= needs a command=")
    if scenarios is not None:
        is_list = isinstance(scenarios, list | tuple) and len(scenarios) > 0
        if not is_list or not all(isinstance(item, Scenario) for item in scenarios):
            raise ValueError("scenarios must be a list of what loaderproof.faults.scenario returns")
        if not settings.loader:
            raise ValueError("scenarios of your own need a loader=")
        # The table speaks of the catalogue, and its baseline would let these pass unlisted.
        settings = dataclasses.replace(settings, only=own.only, baseline=own.baseline)
    known = None
    if settings.baseline:
        referee.check_subjects(subjects)
        known = baseline_file.read(settings.baseline)
    selected = settings.select(subjects, scenarios or ())
    compared = {s.kind for s in selected if referee.entry_for(known or {}, s.name)}
    seeds = settings.seeds()
    return [
        _Case(subject, scenario, settings.requirement, seeds, known, subject.kind in compared)
        for scenario in selected
        for subject in subjects
        if subject.kind == scenario.kind
    ]


def _warn(text: str) -> None:
    with contextlib.suppress(UserWarning):  # under -W error, a note would fail the gate
        warnings.warn(text, stacklevel=3)


class FaultTrial:
    """One scenario for one subject."""

    def __init__(self, runner: "Runner", case: _Case) -> None:
        self._runner = runner
        self._case = case

    def _ruling(self) -> "Ruling":
        from loaderproof.gate.referee import Referee
        from loaderproof.harness.runner import SubjectError
        from loaderproof.model.ruling import Ruling

        case = self._case
        try:
            for note in self._runner.admit(case.subject, case.scenario.schedule):
                _warn(note)
            result = self._runner.run(case.subject, case.scenario, case.seeds)
        except SubjectError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if case.baseline is None:
            return Ruling.by_requirement(result, case.requirement)
        return Referee(self._runner, case.baseline).rule(result)

    def check(self) -> str:
        """Run it, and fail or skip the test as its verdict says. Returns the outcome's name."""
        __tracebackhide__ = True
        from loaderproof.model.events import Unavailable
        from loaderproof.model.ruling import NEWS, Standing, nothing_compared
        from loaderproof.model.verdict import Outcome
        from loaderproof.report.failure import explain
        from loaderproof.report.markup import printable

        ruling = self._ruling()
        standing, result, is_gated = ruling.standing, ruling.result, self._case.baseline is not None
        note = printable(f"{standing.value}: {ruling.note}")
        is_excused = not is_gated and result.worst.history.of(Unavailable)
        if standing is Standing.FAILED or (standing is Standing.UNJUDGED and not is_excused):
            pytest.fail(
                f"{note}\n{explain(ruling)}" if is_gated else explain(ruling), pytrace=False
            )
        if is_gated and not self._case.is_ever_compared:
            pytest.fail(printable(nothing_compared(result.subject.name)), pytrace=False)
        if is_gated and standing in NEWS:
            _warn(f"{result.scenario.name}: {note}")
        if ruling.failed:
            pytest.xfail(note)
        if result.outcome in (Outcome.UNKNOWN, Outcome.NOT_APPLICABLE):
            pytest.skip(note)
        return str(result.outcome.value)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_SIGNATURE}: the scenarios for the fault_trial fixture")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("loaderproof")
    if marker is None:
        return
    try:
        if "fault_trial" not in metafunc.fixturenames:
            raise ValueError("the test must take the fault_trial fixture and call its check()")
        cases = _cases(metafunc.config.rootpath, *marker.args, **marker.kwargs)
    except (TypeError, ValueError) as error:
        message = f"{metafunc.definition.name}: bad loaderproof marker: {error}"
        raise pytest.fail.Exception(message, pytrace=False) from None
    ids = [case.scenario.name for case in cases]
    if len(set(ids)) < len(ids):
        ids = [f"{case.scenario.name}-{case.subject.name}" for case in cases]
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
