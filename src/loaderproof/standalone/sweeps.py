"""The lines with which a script hits the line or the system call that a sweep has hit."""

import dataclasses

from loaderproof import adapters
from loaderproof.model.action import Step
from loaderproof.model.events import Hit, Missed
from loaderproof.model.schedule import Pinpoint, Schedule
from loaderproof.standalone.carrying import functions_in
from loaderproof.standalone.parts import InexpressibleError, Part, block, code, function, join
from loaderproof.standalone.supervisor import tell
from loaderproof.standalone.tracing import TraceCalls

_LINES = "loaderproof.harness.probe.lines"  # named and not imported, as a trial's probe is
_ADAPTERS = adapters.__name__.replace(".", "/") + "/"

REQUIRING_A_HIT = code(
    """
    missed = Missed("that line was not reached; it may have moved in this release")
    job.ongoing.callback(lambda: job.has(Hit) or job.record(missed))""",
    Hit,
    Missed,
)
# A worker that is no fork of the trainer starts to follow its lines as it unpickles the dataset.
JOINING = join(
    block("def __getstate__(self):", "return [vars(self)]"),
    block("def __setstate__(self, state):", "vars(self).update(state[0])", "new_sweep().join()"),
)


def line_of(schedule: Schedule) -> Pinpoint | None:
    """Its pinpoint, if that is tied to a line of Python. A read is found by counting alone."""
    pinpoint = schedule.pinpoint
    return pinpoint if pinpoint and pinpoint.site and pinpoint.kind != "read" else None


def with_tracer(schedule: Schedule) -> Schedule:
    if not ((pinpoint := line_of(schedule)) and pinpoint.is_at_a_call):
        return schedule
    step = Step("start", None, (TraceCalls(pinpoint),))
    return dataclasses.replace(schedule, steps=(step, *schedule.steps))


def new_sweep(pinpoint: Pinpoint, target: str) -> Part:
    """``target`` is the loader's MODULE:ATTR."""
    if _ADAPTERS in pinpoint.site:
        raise InexpressibleError("its point is a line of our adapter, and not of the loader")
    module = target.partition(":")[0]
    is_carried = module.startswith(f"{adapters.__name__}.")
    loop = ("loop", "train", *(functions_in(module) if is_carried else ()))
    return function(
        "new_sweep()",
        '"""Follows the lines that the loader runs, up to the one at which the fault falls."""',
        code(f"pinpoint = {pinpoint!r}", Pinpoint),
        code(f"own = OwnCode((__file__,), {loop!r})", f"{_LINES}:OwnCode"),
        code(
            'return LineSweep(pinpoint, own, tell, os.environ["REPRO_FOLDER"] + "/lines")',
            f"{_LINES}:LineSweep",
            tell,
            "os",
        ),
    )
