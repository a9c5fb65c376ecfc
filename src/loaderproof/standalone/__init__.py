"""Writes a failure as a script that needs nothing of ours.

The script's program is put together from the workload. Its faults are the source of the very
classes that the trial injected, under a small supervisor that stands in for the harness.
"""

import re
import textwrap

from loaderproof import adapters
from loaderproof.faults.expectations import Deadline
from loaderproof.faults.signals import Storm
from loaderproof.harness.effects import FOLDER
from loaderproof.linux.seccomp import Trap
from loaderproof.model import bounds
from loaderproof.model.action import Inside, InsideAction, Step, perform
from loaderproof.model.events import Unavailable
from loaderproof.model.schedule import Schedule
from loaderproof.model.verdict import Failure, Outcome
from loaderproof.standalone import programs, supervisor
from loaderproof.standalone.carrying import Carried
from loaderproof.standalone.parts import (
    BLANK,
    InexpressibleError,
    Part,
    block,
    code,
    function,
    join,
    when,
)
from loaderproof.standalone.symptoms import Symptom, symptom_of

__all__ = ["CANNOT_RUN", "MACHINERY", "MARKER", "InexpressibleError", "write"]

MARKER, CANNOT_RUN = "BUG: ", 2  # as ``supervisor.Job.judge`` ends
MACHINERY = "# The rest injects those faults, watches the trainer, and cleans up."
_WORK_SECONDS = 5  # what starting the loader, an epoch and a bare exit may take on top of a bound
_PROGRAMS: dict[str, type[programs.LoaderProgram | programs.MonitorProgram]] = {
    "loader": programs.LoaderProgram,
    "monitor": programs.MonitorProgram,
}
_NAMES = (
    f"{programs.NAMES} steps reach cleanup job mount calls relay DataLoader Monitor subject".split()
)

# First of all, so that a missing package or a refused mount can't end in Python's status 1.
_GIVING_UP = code(
    f"""
    # A failure of this script's own says nothing about the bug.
    sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit({CANNOT_RUN}))""",
    "os",
    "sys",
)
_SLOW_PIPE = code(
    """
    reader, writer = os.pipe2(os.O_DIRECT)  # a stderr that takes one write every 40 ms
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    def relay():
        while os.write(job.stderr.fileno(), os.read(reader, 4096)):
            time.sleep(0.04)
    def slowly():
        os.dup2(writer, 2)
        sys.stderr = open(2, "w", buffering=1)
        train()""",
    "os",
    "fcntl",
    "time",
    "sys",
)
_SERVING_CALLS = code(
    f"""
    job.calls, job.data_folder = calls, os.path.realpath(job.folder + "/{FOLDER}")
    calls.listen()
    calls.serve(lambda error: job.record(Unavailable(repr(error))))""",
    "os",
    Unavailable,
)


def _step(step: Step) -> Part:
    actions = [action for action in step.actions if not isinstance(action, Deadline)]
    more = (", always=True" if step.always else "") + (
        f", visit={step.visit}" if step.visit > 1 else ""
    )
    calls = [code(f"{action!r},", type(action)) for action in actions]
    head = code(f"Step({step.point!r}, {step.index}, (", Step)
    if len(calls) > 1:
        return join(block(head, *calls), f"){more}),")
    return join(*calls).within(f"{head.lines[0]}{{}}){more}),", Step)


def _faults(schedule: Schedule, symptom: Symptom) -> Part:
    visit = code("tell(Reached(point, index))", supervisor.tell, supervisor.Reached)
    performs = any(isinstance(action, InsideAction) for action in schedule.actions)
    if performs:
        visit = visit.within(
            "perform({}, steps(), Inside(tell, cleanup, sample or dict()))", perform, Inside
        )
    return when(
        schedule.steps,
        function("steps()", block("return [", *map(_step, schedule.steps)), "]")
        + function("reach(point, index=None, sample=None)", visit),
    ) + when(
        performs or symptom.census, code("cleanup = contextlib.ExitStack()", "contextlib") + BLANK
    )


def _limit(schedule: Schedule, symptom: Symptom) -> int:
    """As in the harness, it is a hang only past the bound, whatever deadline a scenario sets."""
    workload = schedule.workload
    faults = sum(action.duration() + 0.25 for action in schedule.actions)
    work = (
        _WORK_SECONDS + workload.trainer.epochs - 1 + (bounds.LEAK_SECONDS if symptom.census else 0)
    )
    return round(faults + work + bounds.hang_seconds(workload.settings.workers))


def _main(failure: Failure, symptom: Symptom) -> Part:
    schedule, limit = failure.scenario.schedule, _limit(failure.scenario.schedule, symptom)
    is_slow = schedule.workload.trainer.slow_stderr
    is_isolated = (
        symptom.is_isolated
        or schedule.workload.settings.sharing == "file_system"
        or any(
            action.needs == "namespaces" or action.strands_files() for action in schedule.actions
        )
    )
    train, description = code("slowly" if is_slow else "train"), symptom.description
    if failure.trial.outcome is Outcome.HANG:
        dumping = f"lambda: (faulthandler.dump_traceback_later({limit - 1}), {{}}())"
        train, description = train.within(dumping, "faulthandler"), f"{description} after {limit} s"
    if schedule.traps:
        train = train.within("lambda: (calls.enter(), ({})())")
    steps = "steps()" if schedule.steps else "[]"
    return block(
        'if __name__ == "__main__":',
        when(is_isolated, "mount = isolate()", supervisor.isolate),
        when(is_slow, _SLOW_PIPE),
        when(schedule.traps, f"calls = Trap({' '.join(schedule.traps)!r}.split())", Trap),
        train.within(f"job = Job({{}}, {steps}, seed={failure.trial.seed})", supervisor.Job),
        when(is_isolated, "job.mount = mount"),
        when(schedule.traps, _SERVING_CALLS),
        when(is_slow, "threading.Thread(target=relay, daemon=True).start()", "threading"),
        symptom.test.within("has_bug = lambda: {}"),
        f"job.judge({limit}, {description!r}, has_bug)",
    )


def _last_hook(schedule: Schedule) -> Part:
    """It is registered ahead of the imports, so that it runs after the hooks that they add."""
    if schedule.workload.trainer.slow_stderr:
        return code(
            "atexit.register(time.sleep, 0.02)  # lets a thread take stderr's lock",
            "atexit",
            "time",
        )
    is_late = any(step.point == "exit" for step in schedule.steps)
    has_storm = any(isinstance(action, Storm) for action in schedule.actions)
    return when(
        is_late or has_storm,
        'atexit.register(lambda: reach("final"))  # lets the faults end',
        "atexit",
    )


def _subject(kind: str, target: str) -> tuple[str, str, Part]:
    """Its name in the script, its MODULE:ATTR there, and what brings it in."""
    module, path = target.split(":")
    if module.startswith(f"{adapters.__name__}."):  # so its source is carried
        return path, f"__main__:{path}", Part((), (target,))
    imported, dot, rest = path.partition(".")
    # Never under its own name, which could be one of the script's.
    alias = "subject" if dot else {"loader": "DataLoader", "monitor": "Monitor"}[kind]
    line = f"from {module} import {imported}" + ("" if imported == alias else f" as {alias}")
    return alias + dot + rest, target, code(line)


def write(failure: Failure) -> str:
    schedule, kind = failure.scenario.schedule, failure.subject.kind
    if kind not in _PROGRAMS or schedule.workload.dataset.factory:
        raise InexpressibleError("it needs your own program or dataset")
    if schedule.programs:
        raise InexpressibleError("it is a comparison with torch's loader")
    if schedule.pinpoint and schedule.pinpoint.site and schedule.pinpoint.kind != "read":
        raise InexpressibleError("it needs the sweep's tracer")
    adapter = adapters.named(failure.subject.name)
    schedule = adapter.fitted(schedule) if adapter else schedule
    name, target, importing = _subject(kind, adapters.target(failure.subject.name))
    symptom = symptom_of(failure)
    preamble = block('if __name__ == "__main__":', _GIVING_UP, _last_hook(schedule))
    program = _PROGRAMS[kind](schedule, symptom, name, target, adapter).write()
    top, main = program + _faults(schedule, symptom), _main(failure, symptom)
    carried = Carried((preamble + importing + top + main).needs, _NAMES)
    summary = re.sub(r"[^\w ,;.+/()'=-]", " ", failure.scenario.summary)
    return "\n".join(
        [
            *textwrap.wrap(f'"""{summary}. Exits 1 if the bug shows, 2 if unknown."""', 100),
            "from __future__ import annotations",
            *carried.import_lines(standard=True),
            "",
            *preamble.lines,
            "",
            *carried.import_lines(standard=False),
            *importing.lines,
            "",
            *top.lines,
            MACHINERY,
            "",
            *(definition + "\n" for definition in carried.definitions),
            *main.lines,
            "",
        ]
    )
