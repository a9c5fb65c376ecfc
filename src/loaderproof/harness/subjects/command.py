"""An unmodified program. Two runs with no fault show what is normal for it."""

import collections
import dataclasses
import itertools
import shlex
from collections.abc import Callable

from loaderproof.checkers.case import Terms
from loaderproof.checkers.data import have_same_streams
from loaderproof.faults.trapping import DataFault
from loaderproof.harness.limits import ROOMY
from loaderproof.harness.spec import TrialSpec
from loaderproof.harness.start.sandbox import scratch_parent
from loaderproof.harness.subjects import aiming
from loaderproof.harness.subjects.base import Adapter, SubjectError
from loaderproof.linux.filecalls import is_within
from loaderproof.model import bounds, events
from loaderproof.model.action import NotLandedError, Step
from loaderproof.model.history import History
from loaderproof.model.schedule import Schedule, Subject
from loaderproof.model.workload import Workload

# Nothing is known of the program until it has run once: it may prepare its data, or download it.
_FIRST_FLOOR, _FIRST_PATIENCE = 300.0, 575.0
_LAST_LINES = 12


def _cut_short(history: History) -> History | None:
    """The run as an unknown one, if it met a limit or stalled.

    A stall with no fault is not called a hang: the program may only pause for longer than we wait.
    """
    for event in history.of(events.Limit, events.Stall)[:1]:
        ours = "; the harness waits no longer than that" if isinstance(event, events.Stall) else ""
        limit = events.Limit(f"in a run with no fault, {event.text}{ours}", time=event.time)
        others = (other for other in history.events if not isinstance(other, events.Limit))
        return dataclasses.replace(history, events=(*others, limit))
    return None


def _within_reach(step: Step, control: History) -> Step:
    """The step at an earlier batch, if the program is too short to go on for a while after it."""
    batches = control.of(events.Batch)
    latest = {
        "step": max(1, min(collections.Counter(batch.pid for batch in batches).values()) // 4),
        "sample": -(-len(batches) // max(len(control.of(events.WorkerStarted)), 1)),
    }.get(step.point)
    return (
        dataclasses.replace(step, index=min(step.index, latest)) if step.index and latest else step
    )


def _unreached(control: History) -> list[str]:
    if not control.has(events.Done):  # so it has run to its own end
        return []
    got, ends = len(control.of(events.Batch)), len(control.of(events.EpochEnded))
    length = max((epoch.batches for epoch in control.of(events.EpochBegan)), default=0)
    if ends and got >= length:
        return []
    epoch = f" of a {length}-batch epoch" if length else ""
    advice = f"--batches {length + bounds.PAST_AN_EPOCH}" if length else "A higher --batches"
    return [
        f"Not reached: each trial stops after {got} batches{epoch}, so none meets the epoch's "
        f"end or a checkpoint there. {advice} goes further."
    ]


class CommandAdapter(Adapter):
    terms = Terms(has_own_loop=True)
    driver = "loaderproof.harness.probe.agent:attach"

    def __init__(self, subject: Subject, launch: Callable[[TrialSpec], History]) -> None:
        super().__init__(subject, launch)
        self._controls: dict[Workload, list[History]] = {}  # a workload says when to stop it
        self.unknown: History | None = None  # stands for every trial

    def spec(self, schedule: Schedule | None, seed: int) -> TrialSpec:
        floor, patience = _FIRST_FLOOR, _FIRST_PATIENCE
        if schedule and (controls := self._controls.get(schedule.workload)):
            times = [[0, *(event.time for event in run.events)] for run in controls]
            floor = max(run[-1] for run in times)
            patience = 2 * max(b - a for run in times for a, b in itertools.pairwise(run))
            patience += schedule.patience
        own_waits = 10 * schedule.patience if schedule else 0
        limits = dataclasses.replace(ROOMY, seconds=ROOMY.seconds + 10 * floor + own_waits)
        words = tuple(shlex.split(self.subject.name))
        return TrialSpec(
            schedule,
            seed,
            self.driver,
            command=words,
            floor=floor,
            patience=patience,
            limits=limits,
        )

    def admit(self, schedule: Schedule | None) -> list[str]:
        if schedule is None or schedule.workload in self._controls or self.unknown:
            return []
        controls, sources = [], schedule.workload.dataset.data
        for source in (each for each in sources if is_within(scratch_parent(), each)):
            raise SubjectError(f"--data {source} holds the trials' own files; name a folder in it")
        for _ in range(2):
            controls.append(history := self.run_unbroken(aiming.fault_free(schedule.workload)))
            if unknown := _cut_short(history):
                self.unknown = unknown
                return []
            if objection := self._objection(history, has_data=bool(sources)):
                for refusal in history.of(events.Unavailable)[:1] if history.status else ():
                    objection = f"{objection}; {refusal.text}"
                output = "\n".join(history.stderr.splitlines()[-_LAST_LINES:])
                raise SubjectError(f"{self.subject.name} {objection}", output)
        self._controls[schedule.workload] = controls
        return self.remarks_on(controls)

    def run_unbroken(self, schedule: Schedule) -> History:
        return self.launch(self.spec(schedule, 0))

    def _objection(self, history: History, *, has_data: bool) -> str | None:
        if history.status != 0:
            return f"fails by itself, with status {history.status}"
        if not history.has(events.Ready):
            return (
                "ran, but no Python that imports torch was seen. It must be 3.10 or later, keep "
                "PYTHONPATH or have loaderproof installed, and run on this machine"
            )
        if has_data:  # which needs no workers
            return None if history.has(events.Batch) else "takes no batch from a DataLoader"
        return self.what_it_lacks(history)

    def what_it_lacks(self, history: History) -> str | None:
        if not history.has(events.WorkerStarted):
            return "uses no DataLoader with num_workers above 0, so there is nothing to inject into"
        return None if history.has(events.Batch) else "takes no batch from its DataLoader's workers"

    def remarks_on(self, controls: list[History]) -> list[str]:
        note = (
            f"Two fault-free runs of {self.subject.name} gave different batches, so its data is "
            "not compared. Seed it, with torch.manual_seed, to have that checked too."
        )
        return [*_unreached(controls[0]), *([] if have_same_streams(controls) else [note])]

    def runs(self, schedule: Schedule, seed: int) -> list[tuple[Step, ...]]:
        controls = self.sound_runs(schedule)
        steps = (
            aiming.aimed(fault, controls, seed)
            if isinstance(fault := next(iter(step.actions), None), DataFault)
            else _within_reach(step, controls[0])
            for step in schedule.steps
        )
        return [tuple(steps)]

    def sound_runs(self, schedule: Schedule) -> list[History]:
        if self.unknown:
            raise NotLandedError(self.unknown.of(events.Limit)[0])
        return self._controls[schedule.workload]

    def observe(self, schedule: Schedule, seed: int) -> History:
        if self.unknown:
            return self.unknown
        try:
            runs = self.runs(schedule, seed)
        except NotLandedError as error:  # so there is no need to run it
            return History(error.args)
        return self.carry_out([dataclasses.replace(schedule, steps=each) for each in runs], seed)

    def carry_out(self, schedules: list[Schedule], seed: int) -> History:
        return self.launch(self.spec(schedules[0], seed))

    def controls(self, schedule: Schedule, seed: int, history: History) -> list[History]:
        return self._controls.get(schedule.workload, [])
