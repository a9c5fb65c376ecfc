"""Writes a failure as a short script that needs nothing of ours.

The script is put together from the scenario's workload and steps, so any schedule can be written
and only what it uses appears. Its processes inject their own faults. Where the harness waits for a
state, the script sleeps, which reads better and is why its hit rate is measured and not assumed.
"""

from loaderproof.model.verdict import Failure
from loaderproof.report.reproducer import habits, judge, programs
from loaderproof.report.reproducer.source import CANNOT_RUN, MARKER, InexpressibleError, Source

__all__ = ["CANNOT_RUN", "MARKER", "InexpressibleError", "write"]


def write(failure: Failure) -> str:
    schedule = failure.scenario.schedule
    if failure.subject.kind == "command" or schedule.workload.dataset.factory:
        raise InexpressibleError("it needs your own program or dataset; use 'replay'")
    if schedule.programs:
        raise InexpressibleError("it is a comparison with torch's loader; use 'replay'")
    if schedule.pinpoint and schedule.pinpoint.site:
        raise InexpressibleError("it needs the sweep's tracer; use 'replay'")
    source = Source(failure)
    source.schedule = habits.with_timed_holds(schedule)
    symptom = habits.symptom_of(source) or judge.symptom_of(source)
    program = programs.loader if failure.subject.kind == "loader" else programs.monitor
    body = program(source, symptom)
    return source.render([*body, *judge.supervisor(source, symptom)])
