"""Writes a failure as a script that needs nothing of ours.

The script's program is put together from the workload. Its faults are the source of the very
classes that the trial injected, under a small supervisor that stands in for the harness.
"""

import re
import textwrap
from collections.abc import Sequence

from loaderproof import adapters
from loaderproof.faults.signals import Storm
from loaderproof.harness.effects import FOLDER
from loaderproof.model import bounds
from loaderproof.model.action import Inside, InsideAction, Step, perform
from loaderproof.model.schedule import Schedule
from loaderproof.model.verdict import Failure, Outcome
from loaderproof.standalone import commands, programs, supervisor, sweeps
from loaderproof.standalone.carrying import Carried
from loaderproof.standalone.parts import (
    BLANK,
    NOTHING,
    InexpressibleError,
    Part,
    block,
    code,
    function,
    join,
    when,
)
from loaderproof.standalone.steps import listing, needs_namespaces, serving_calls, trap
from loaderproof.standalone.symptoms import Symptom, symptom_of
from loaderproof.standalone.tracing import TracedJob

__all__ = [
    "CANNOT_RUN",
    "MACHINERY",
    "MARKER",
    "InexpressibleError",
    "with_rate",
    "without_rate",
    "write",
]

MARKER, CANNOT_RUN = "BUG: ", 2  # as ``supervisor.Job.judge`` ends
MACHINERY = "# The rest injects those faults, watches the trainer, and cleans up."
_WORK_SECONDS = 5  # what starting the loader, an epoch and a bare exit may take on top of a bound
_PROGRAMS: dict[str, type[programs.LoaderProgram | programs.MonitorProgram]] = {
    "loader": programs.LoaderProgram,
    "monitor": programs.MonitorProgram,
}
_NAMES = [
    *programs.NAMES.split(),
    *("steps", "reach", "cleanup", "job", "mount", "sweep", "new_sweep", "calls", "relay"),
    *("theirs", "DataLoader", "Monitor", "subject"),
]

# First of all, so that a missing package or a refused mount can't end in Python's status 1.
_GIVING_UP = code(
    f"""
    # A failure of this script's own says nothing about the bug.
    sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit({CANNOT_RUN}))""",
    "os",
    "sys",
)
_STEPS = """
    # The faults: each step has a point, the sample or batch at which it is due, and its actions.
    # Those numbers are where the failure was found. Most others would do."""
_SLOW_PIPE = code(
    """
    reader, writer = os.pipe2(os.O_DIRECT)  # a stderr that takes one write every 40 ms
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)  # the least, so that a second write blocks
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


def _faults(schedule: Schedule, symptom: Symptom) -> Part:
    visit = code("tell(Reached(point, index))", supervisor.tell, supervisor.Reached)
    performs = any(isinstance(action, InsideAction) for action in schedule.actions)
    if performs:
        visit = visit.within(
            "perform({}, steps(), Inside(tell, cleanup, sample or dict()))", perform, Inside
        )
    return when(
        schedule.steps,
        code(_STEPS)
        + function("steps()", block("return [", listing(schedule.steps)), "]")
        + code("# Waits here while the supervisor takes the step for this point.")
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


def _main(failure: Failure, schedule: Schedule, symptom: Symptom) -> Part:
    limit, pinpoint = _limit(schedule, symptom), sweeps.line_of(schedule)
    kind = TracedJob if pinpoint and pinpoint.is_at_a_call else supervisor.Job
    test = symptom.test.within("job.has(Hit) and ({})") if pinpoint else symptom.test
    is_slow = schedule.workload.trainer.slow_stderr
    is_isolated = (
        symptom.is_isolated
        or schedule.workload.settings.sharing == "file_system"
        or needs_namespaces(schedule.actions)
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
        when(schedule.traps, trap(schedule.traps)),
        when(failure.trial.outcome is Outcome.HANG, "# It prints its stacks just before the end."),
        train.within(f"job = {kind.__name__}({{}}, {steps}, seed={failure.trial.seed})", kind),
        when(is_isolated, "job.mount = mount"),
        when(schedule.traps, serving_calls(f'job.folder + "/{FOLDER}"')),
        when(pinpoint, sweeps.REQUIRING_A_HIT),
        when(is_slow, "threading.Thread(target=relay, daemon=True).start()", "threading"),
        test.within("has_bug = lambda: {}"),
        "# The seconds are longer than any wait that torch ends by itself.",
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


def _assemble(summary: str, parts: tuple[Part, Part, Part, Part], taken: Sequence[str]) -> str:
    """The parts are what runs first of all, an import, what a reader cares about, and the rest."""
    preamble, importing, top, main = parts
    carried = Carried(join(*parts).needs, taken)
    summary = re.sub(r"[^\w ,;.:>+/()'=-]", " ", summary)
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


def write(failure: Failure, runs: Sequence[Sequence[Step]] = ()) -> str:
    """For a command, ``runs`` are the steps of each of the trial's runs, as they were placed."""
    schedule, kind = failure.scenario.schedule, failure.subject.kind
    if schedule.programs:
        raise InexpressibleError("it is a comparison with torch's loader")
    if failure.subject.is_program:
        script = commands.CommandScript(failure, runs or [schedule.steps])
        preamble = block('if __name__ == "__main__":', _GIVING_UP)
        parts = preamble, NOTHING, script.program(), script.main()
        return _assemble(failure.scenario.summary, parts, commands.NAMES.split())
    adapter = adapters.named(failure.subject.name)
    schedule = sweeps.with_tracer(adapter.fitted(schedule) if adapter else schedule)
    name, target, importing = _subject(kind, adapters.target(failure.subject.name))
    symptom = symptom_of(failure)
    preamble = block('if __name__ == "__main__":', _GIVING_UP, _last_hook(schedule))
    top = _PROGRAMS[kind](schedule, symptom, name, target, adapter).write()
    top += _faults(schedule, symptom)
    if pinpoint := sweeps.line_of(schedule):
        top += sweeps.new_sweep(pinpoint, adapters.target(failure.subject.name))
    parts = preamble, importing, top, _main(failure, schedule, symptom)
    return _assemble(failure.scenario.summary, parts, _NAMES)


def with_rate(script: str, hits: int, runs: int) -> str:
    return f"# It showed the bug in {hits} of {runs} runs, each in a fresh interpreter.\n{script}"


def without_rate(script: str) -> str:
    return re.sub(r"\A# It showed the bug in \d+ of \d+ runs.*\n", "", script)
