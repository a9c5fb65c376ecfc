"""Aims a storage fault at data that a program is known to use in the batches that are compared."""

import dataclasses
from collections.abc import Sequence

from loaderproof.checkers.data import have_same_streams
from loaderproof.faults.connections import CutResponse
from loaderproof.faults.storage import FillDisk, ReadFault
from loaderproof.faults.surveys import NoteAccess
from loaderproof.faults.trapping import DataFault
from loaderproof.model import events
from loaderproof.model.action import NotLandedError, Step
from loaderproof.model.history import History
from loaderproof.model.schedule import Schedule
from loaderproof.model.sources import is_server, label_of
from loaderproof.model.workload import Workload


def fault_free(workload: Workload) -> Schedule:
    steps = tuple(Step("launch", None, (NoteAccess(each),)) for each in workload.dataset.data)
    return Schedule(workload, steps, best_effort=bool(steps))


def _why_not(source: str, how: str, control: History) -> events.Event:
    """For a run that has made no such use of the source."""
    for trouble in control.of(events.Unavailable)[:1]:
        return trouble
    name, extent = label_of(source), f"in {len(control.of(events.Batch))} batches"
    if is_server(source):
        lookups = [missed for missed in control.of(events.Missed) if source in missed.text]
        text = f"the program never connects to {name} {extent}; a proxy or a redirect is not seen"
        return lookups[0] if lookups else events.Missed(text)
    is_used = any(access.source == source for access in control.of(events.Access))
    if how == "write":
        return events.Absent(f"the program writes nothing to {name} {extent}")
    if is_used:
        return events.Absent(f"the program only writes to {name}")
    return events.Missed(
        f"the program never reads {name} {extent}; mmap, io_uring and links that lead out of it "
        "are not seen"
    )


def aimed(fault: DataFault, controls: Sequence[History], seed: int) -> Step:
    """Raises NotLandedError if the program does nothing that the fault could hit."""
    how = {CutResponse: "connect", FillDisk: "write"}.get(type(fault), "read")
    control = controls[0]
    uses = [a for a in control.of(events.Access) if (a.source, a.how) == (fault.path, how)]
    if not uses:
        raise NotLandedError(_why_not(fault.path, how, control))
    began = control.of(events.EpochBegan)[0].time
    in_loop = [use for use in uses if use.time > began]
    point = Step("epoch" if in_loop else "launch", None, (fault,))
    if how != "read" or not have_same_streams(controls):  # another run reads other files
        return point
    # What the first worker reads first is trained on soonest, and is no mere prefetch.
    workers = {event.pid for event in control.of(events.WorkerStarted)}
    uses = [use for use in in_loop if use.pid in workers] or in_loop or uses
    reader = min(use.pid for use in uses)
    uses = [use for use in uses if use.pid == reader]
    # In the middle of a file, a library's check of the header is behind it.
    first = next((n for n, use in enumerate(uses) if use.offset and use.file == uses[0].file), 0)
    use = uses[(first + seed) % len(uses)]
    fault = dataclasses.replace(fault, path=use.file)
    if isinstance(fault, ReadFault):
        fault = dataclasses.replace(fault, offset=use.offset)
    return dataclasses.replace(point, actions=(fault,))
