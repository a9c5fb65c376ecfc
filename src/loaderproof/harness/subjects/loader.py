"""A callable with the signature of torch's DataLoader, named by itself or by its adapter."""

import dataclasses
import operator
from collections.abc import Callable, Sequence

from loaderproof import adapters, checkers
from loaderproof.checkers.case import Case, Terms
from loaderproof.checkers.data import as_promised, first_divergence
from loaderproof.faults.resuming import Resume
from loaderproof.harness.limits import ROOMY
from loaderproof.harness.spec import TrialSpec
from loaderproof.harness.subjects.base import Adapter, SubjectError
from loaderproof.model import events
from loaderproof.model.history import History
from loaderproof.model.schedule import Schedule, Subject
from loaderproof.model.verdict import Outcome
from loaderproof.model.workload import Workload
from loaderproof.scenarios import data

TORCH = Subject("loader", "torch.utils.data:DataLoader")
_PLAIN = [scenario.schedule for scenario in data.SCENARIOS]
# A leak or noise is the loader's own, and takes nothing from its other verdicts.
_NO_GOOD = (
    Outcome.WRONG_DATA,
    Outcome.ABORT,
    Outcome.HANG,
    Outcome.UNKNOWN,
    Outcome.NOT_APPLICABLE,
)


def _what_decides_the_stream(workload: Workload) -> object:
    """Workloads that agree in this share a control. If that is wrong, further ones show it."""
    shape = "workers epochs batches batch_size persistent break_after recreate iterable factory"
    fields = workload.fields
    leftovers = fields["persistent"] and fields["break_after"] and fields["prefetch"]
    return operator.itemgetter(*shape.split(), "random", "habits")(fields), leftovers


class LoaderAdapter(Adapter):
    driver = "loaderproof.harness.probe.training:Training"

    def __init__(self, subject: Subject, launch: Callable[[TrialSpec], History]) -> None:
        super().__init__(subject, launch)
        self._controls: dict[tuple[object, int], History] = {}
        try:
            self._declared = declared = adapters.named(subject.name)
        except ValueError as error:
            raise SubjectError(str(error)) from error
        self._needs_vetting = declared is not None
        self._flaw = ""  # of its adapter, which shows with no fault
        if declared:
            promises = declared.promises
            self.terms = Terms(keeps_order="order" in promises, keeps_draws="draws" in promises)

    def admit(self, schedule: Schedule | None) -> Sequence[str]:
        declared = self._declared
        if self.floor is None and declared and not all(map(adapters.version, declared.packages)):
            name, line = self.subject.name, declared.install_line
            raise SubjectError(f"the loader {name} is not installed; run: {line}")
        super().admit(schedule)
        if self._needs_vetting and schedule and not self._is_plain_or_skipped(schedule):
            self._flaw, self._needs_vetting = self._vet(), False
        return ()

    def _is_plain_or_skipped(self, schedule: Schedule) -> bool:
        return schedule in _PLAIN or bool(self._why_not(schedule))

    def _vet(self) -> str:
        """A mistake in an adapter would be blamed on the loader, in every scenario."""
        for scenario in (each for each in data.SCENARIOS if not self._why_not(each.schedule)):
            history = self.observe(scenario.schedule, 0)
            for found in checkers.judge(Case(scenario, history, terms=self.terms)):
                if found.outcome in _NO_GOOD:
                    return f"with no fault, its adapter fails {scenario.name}: {found.summary}"
        return ""

    def _why_not(self, schedule: Schedule) -> str | None:
        if not self._declared:
            return None
        if Resume() in schedule.actions and "resume" not in self._declared.promises:
            return "it does not promise to resume"
        return self._declared.why_not(schedule)

    def fitted(self, schedule: Schedule) -> Schedule:
        return self._declared.fitted(schedule) if self._declared else schedule

    def observe(self, schedule: Schedule, seed: int) -> History:
        if reason := self._why_not(schedule):
            return History((events.Absent(reason),))
        if self._flaw and schedule not in _PLAIN:
            return History((events.Limit(self._flaw),))
        return super().observe(self.fitted(schedule), seed)

    def spec(self, schedule: Schedule | None, seed: int) -> TrialSpec:
        target = adapters.target(self.subject.name)
        spec = dataclasses.replace(super().spec(schedule, seed), subject=target)
        if schedule and schedule.programs:
            return dataclasses.replace(
                spec, driver="loaderproof.harness.probe.diff.driver:Programs"
            )
        has_users_data = schedule and schedule.workload.dataset.factory
        return dataclasses.replace(spec, limits=ROOMY) if has_users_data else spec

    def controls(self, schedule: Schedule, seed: int, history: History) -> list[History]:
        if schedule.programs:  # torch is the control, and counts only where it agrees with itself
            spec = dataclasses.replace(self.spec(schedule, seed), subject=TORCH.name)
            return [self.launch(spec) for _ in range(3)]
        workload = schedule.workload
        if not (workload.needs_control and history.has(events.Fault) and history.has(events.Batch)):
            return []
        in_threads = self._declared and self._declared.workers == "threads"
        if in_threads and workload.dataset.random and not self.terms.keeps_draws:
            return []  # its samples draw from the generator that shuffles the next epoch
        fault_free, key = Schedule(workload), (_what_decides_the_stream(workload), seed)
        if key not in self._controls:
            self._controls[key] = self.observe(fault_free, seed)
        controls = [self._controls[key]]
        ours, control = (as_promised(run, self.terms) for run in (history, controls[0]))
        if first_divergence(ours, control) is not None:
            # The faults are to blame only if the subject is deterministic without them.
            controls += [self.observe(fault_free, seed) for _ in range(2)]
        return controls
