"""Puts an unmodified program through the faults that apply to it."""

import collections
import itertools
from collections.abc import Sequence

from loaderproof import checkers
from loaderproof.checkers import command
from loaderproof.harness.runner import Runner, SubjectError
from loaderproof.model.history import History
from loaderproof.model.schedule import Scenario, Schedule, Subject
from loaderproof.model.verdict import Finding, Outcome, Result, Trial
from loaderproof.model.workload import workload_of

# Nothing is known of the program until it has run once: it may prepare its data, or download it.
_FIRST_FLOOR, _FIRST_PATIENCE = 300.0, 575.0
_LAST_LINES = 12


class ProgramError(SubjectError):
    """The program can't be judged. ``output`` is the end of its stderr."""

    def __init__(self, message: str, history: History) -> None:
        super().__init__(message)
        self.output = "\n".join(history.stderr.splitlines()[-_LAST_LINES:])


def _limit_met(history: History) -> Trial | None:
    """With no fault, nothing tells a hang from a pause of the program's own that we gave up on."""
    for event in history.of("limit", "stall")[:1]:
        ours = "the harness waits no longer than that" if event.kind == "stall" else ""
        reason = "; ".join(filter(None, [event.text, ours]))
        unknown = Finding(Outcome.UNKNOWN, f"in a run with no fault, {reason}", event.details)
        return Trial(0, history, (unknown,))
    return None


def _objection(history: History) -> str | None:
    if history.status != 0:
        return f"fails by itself, with status {history.status}"
    if not history.of("ready"):
        return (
            "ran, but no Python that imports torch was seen. It must be 3.10 or later, keep "
            "PYTHONPATH or have loaderproof installed, and run on this machine"
        )
    if not history.of("worker"):
        return "uses no DataLoader with num_workers above 0, so there is nothing to inject into"
    return None if history.of("batch") else "takes no batch from its DataLoader's workers"


class Program:
    """Runs it twice with no fault, to learn what is normal for it.

    If one of those runs meets a limit of the harness's, it stands for every trial, as unknown.
    """

    def __init__(self, runner: Runner, subject: Subject, batches: int) -> None:
        self.subject = subject
        self._runner = runner
        self._controls: list[History] = []
        self._batches = batches
        for _ in range(2):
            schedule = Schedule(workload_of(batches=batches))
            history = runner.run_command(subject, schedule, 0, _FIRST_FLOOR, _FIRST_PATIENCE)
            self._cut_short = _limit_met(history)
            if self._cut_short:
                return
            if objection := _objection(history):
                raise ProgramError(f"{subject.name} {objection}", history)
            self._controls.append(history)
        times = [[0, *(event.time for event in run.events)] for run in self._controls]
        self._floor = max(run[-1] for run in times)
        self._patience = 2 * max(b - a for run in times for a, b in itertools.pairwise(run))

    @property
    def repeats_its_data(self) -> bool:
        return command.agree(self._controls)

    @property
    def batches(self) -> int:
        """That every process with a loader gets."""
        if self._cut_short:
            return self._batches
        return min(collections.Counter(e.pid for e in self._controls[0].of("batch")).values())

    @property
    def batches_per_worker(self) -> int:
        """That at least one of its workers makes."""
        if self._cut_short:
            return 1
        control = self._controls[0]
        return -(-len(control.of("batch")) // len(control.of("worker")))

    def run(self, scenario: Scenario, seeds: Sequence[int]) -> Result:
        if self._cut_short:
            return Result(self.subject, scenario, (self._cut_short,))
        trials = []
        for seed in seeds:
            history = self._runner.run_command(
                self.subject, scenario.schedule, seed, self._floor, self._patience
            )
            unusual = command.without_usual_delays(history, self._controls)
            trials.append(Trial(seed, history, checkers.judge(scenario, unusual, self._controls)))
        return Result(self.subject, scenario, tuple(trials))
