"""A callable with the signature of torch's DataLoader."""

import dataclasses
import operator
from collections.abc import Callable

from loaderproof.checkers.data import first_divergence
from loaderproof.harness.limits import ROOMY
from loaderproof.harness.spec import TrialSpec
from loaderproof.harness.subjects.base import Adapter
from loaderproof.model import events
from loaderproof.model.history import History
from loaderproof.model.schedule import Schedule, Subject
from loaderproof.model.workload import Workload

TORCH = Subject("loader", "torch.utils.data:DataLoader")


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

    def spec(self, schedule: Schedule | None, seed: int) -> TrialSpec:
        spec = super().spec(schedule, seed)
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
        fault_free, key = Schedule(workload), (_what_decides_the_stream(workload), seed)
        if key not in self._controls:
            self._controls[key] = self.observe(fault_free, seed)
        controls = [self._controls[key]]
        if first_divergence(history, controls[0]) is not None:
            # The faults are to blame only if the subject is deterministic without them.
            controls += [self.observe(fault_free, seed) for _ in range(2)]
        return controls
