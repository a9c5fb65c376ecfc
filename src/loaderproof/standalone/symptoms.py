"""How a script tells that the bug has shown."""

import dataclasses
import re

from loaderproof.checkers import data, habit, noise
from loaderproof.checkers.case import Case
from loaderproof.faults.expectations import MemoryBound
from loaderproof.model import bounds, events, imports
from loaderproof.model.history import History
from loaderproof.model.verdict import Failure, Outcome
from loaderproof.standalone.parts import NOTHING, InexpressibleError, Part, block, code
from loaderproof.standalone.supervisor import below, damage_left, read_stats

_FAILED_CHECK = 3  # the trainer's status when a check of its own has found the bug
_HAS_FAILED_CHECK = f"job.status == {_FAILED_CHECK}"
_ENDED = "job.status is not None"
FAIL = code(f"sys.exit({_FAILED_CHECK})", "sys")
OVER = "Training is over"

_EVERYONE = code('below(os.getppid(), read_stats("/proc/[0-9]*"))', "os", below, read_stats)
# What the trainer counts before and after its loop.
_CENSUSES = {
    "processes": _EVERYONE.within('sum(p.state != "Z" for p in {})'),
    "zombies": _EVERYONE.within('sum((p.state, p.parent) == ("Z", os.getpid()) for p in {})'),
    "threads": code('len(os.listdir("/proc/self/task"))', "os"),
    "descriptors": code('len(os.listdir("/proc/self/fd"))', "os"),
    "shared memory": code('pathlib.Path("/proc/self/maps").read_text().count(" rw-s ")', "pathlib"),
    "temp files": code('len(list(pathlib.Path(os.environ["TMPDIR"]).rglob("*")))', "pathlib", "os"),
}


@dataclasses.dataclass(frozen=True)
class Symptom:
    description: str
    test: Part = code(_HAS_FAILED_CHECK)  # noqa: RUF009  (an expression in the supervisor)
    census: Part = NOTHING  # an expression in the trainer, which must not grow
    data: str = ""  # the kind of wrong data that the trainer must look for
    raises: bool = False  # any exception from the subject is the bug
    catches: bool = False  # the trainer must outlive an error from the loader
    says_over: bool = False  # the trainer must print OVER as its last act
    has_history: bool = False  # the trainer must tell of its batches, logs and errors
    is_isolated: bool = False  # it needs a /dev/shm of its own


def fail_if(condition: str | Part, explanation: str) -> Part:
    """Lines for the trainer. ``explanation`` is the arguments to a print."""
    test = code(condition) if isinstance(condition, str) else condition
    return block(test.within("if {}:"), f"print({explanation})", FAIL)


def _stays(leftovers: Part, seconds: float = bounds.LEAK_SECONDS) -> Part:
    return leftovers.within(f"{_ENDED} and not job.wait_until(lambda: not {{}}, {seconds:g})")


def _leak(failure: Failure) -> Symptom:
    finding, history = failure.trial.findings[0], failure.trial.history
    schedule, kind = failure.scenario.schedule, finding.kind
    forks = schedule.workload.settings.start_method == "fork"
    in_run = any(leak.kind == kind for leak in history.before(events.Exit).of(events.Leak))
    if kind == "shared memory" and any(isinstance(a, MemoryBound) for a in schedule.actions):
        return Symptom("dropped batches still hold memory", code("job.has(Leak)", events.Leak))
    if kind == "temp files" and not in_run:
        return Symptom(
            "temporary files are left behind", _stays(code("os.listdir(job.tmpdir)", "os"))
        )
    if any(item.startswith("/dev/shm/") for item in finding.evidence):
        files = code('os.listdir("/dev/shm")', "os")
        if in_run:
            return Symptom(
                "files pile up in /dev/shm", census=files.within("len({})"), is_isolated=True
            )
        return Symptom("files are left in /dev/shm", _stays(files), is_isolated=True)
    if kind in ("processes", "zombies") and history.of(events.OwnChild) and (in_run or not forks):
        raise InexpressibleError("it can't tell the workload's processes from the loader's here")
    if kind == "processes" and not in_run:
        linger = max(schedule.linger, bounds.LEAK_SECONDS)
        # Killing them may strand their files, as it does a spawned worker's semaphores.
        strands = not (forks and history.signals_sent("SIGKILL", "SIGTERM"))
        description = f"processes outlive the trainer by more than {linger:g} s"
        return Symptom(description, _stays(code("job.of_subject()"), linger), is_isolated=strands)
    if kind not in _CENSUSES:
        raise InexpressibleError(f"it leaks something unknown, {kind!r}")
    verb = "is" if kind == "shared memory" else "are"
    return Symptom(f"{kind} {verb} left after the loop", census=_CENSUSES[kind])


def _ending(failure: Failure) -> Symptom:
    kind, history = failure.trial.findings[0].kind, failure.trial.history
    if re.fullmatch("SIG[A-Z0-9]+", kind):
        test = code(f"job.status == -signal.{kind}", "signal")
        # After an error, it may die only of letting go of its batches.
        return Symptom(f"the trainer died of {kind}", test, catches=bool(history.of(events.Error)))
    if kind == "exit":
        test = code(f"{_ENDED} and {OVER!r} not in job.log")
        return Symptom("the trainer exited early", test, says_over=True)
    if failure.subject.kind == "monitor":
        return Symptom("the monitor raised", raises=True)  # which error is often down to a race
    if not kind.isidentifier():
        raise InexpressibleError(f"it ended in an unknown way: {failure.trial.findings[0].summary}")
    if history.of(events.Saving) and not history.of(events.Saved):
        test = code('"in save_checkpoint" in job.log')
        return Symptom(f"{kind} is raised inside the checkpoint", test)
    test = code(f're.search(r"(?m)^[\\w.]*\\b{kind}\\b", job.log)', "re")
    return Symptom(f"training ends with {kind}", test)


def _noise(failure: Failure) -> Symptom:
    history = failure.trial.history
    # The start of the line, without the pids and addresses that differ from run to run.
    line = re.split(r"\d|[<(]", noise.first_offence(Case(failure.scenario, history)))[0][
        :40
    ].strip()
    test = f"{line!r} in job.log" if line else "job.log"
    if history.status == 0 and not history.of(events.Error):  # a crash of the script is not noise
        test = f"job.status == 0 and {test}"
    return Symptom("there is noise on stderr", code(test))


def _damage(failure: Failure) -> Symptom:
    finding = failure.trial.findings[0]
    seen = [each for each in failure.trial.history.of(events.Damage) if each.kind == finding.kind]
    if len(seen) > 1 + len(finding.evidence):
        raise InexpressibleError("its faults do damage of the same kind, as a script can't tell")
    test = code(f"{_ENDED} and damage_left(job, {finding.kind!r})", damage_left)
    return Symptom("the dataset's work was cut short", test)


def _of_users_checker(failure: Failure) -> Symptom:
    finding = failure.trial.findings[0]
    try:
        checker = imports.resolve(finding.checker)
    except ValueError as error:
        raise InexpressibleError(str(error)) from error
    found = f"{checker.__name__}(History(tuple(job.events), job.log)) or ()"
    is_same = f"(f.outcome, f.kind) == (Outcome.{finding.outcome.name}, {finding.kind!r})"
    test = code(f"any({is_same} for f in {found})", checker, History, Outcome)
    return Symptom(f"{checker.__name__} has a finding", test, catches=True, has_history=True)


def symptom_of(failure: Failure) -> Symptom:
    finding, history = failure.trial.findings[0], failure.trial.history
    if finding.checker:
        return _of_users_checker(failure)
    match finding.outcome, finding.kind:
        case Outcome.HANG, _:
            return Symptom("the trainer is still running", code("job.status is None"))
        case Outcome.LEAK, _:
            return _leak(failure)
        case Outcome.WRONG_DATA, "changed" if history.of(
            events.HiddenState
        ) and not data.has_warned(history):
            test = code(
                f"{_HAS_FAILED_CHECK} and not re.search({data.DOUBT.pattern!r}, job.log)", "re"
            )
            return Symptom("the data has changed, and nothing says so", test, data="changed")
        case Outcome.WRONG_DATA, kind:
            return Symptom("the data is wrong", data=kind)
        case Outcome.LOST_INTERRUPT, _:
            test = code(f"{_ENDED} and job.status != -signal.SIGINT", "signal")
            if failure.scenario.schedule.workload.trainer.catches_interrupt:
                test = code(f'{_ENDED} and "Caught Ctrl+C" not in job.log')
            return Symptom("Ctrl+C was lost", test)
        case Outcome.DAMAGE, _:
            return _damage(failure)
        case Outcome.UNLIKE_TORCH, "layout":
            return Symptom("an array is not laid out as under torch", data="layout")
        case Outcome.UNLIKE_TORCH, "error":
            test = code(f"{_ENDED} and {habit.message_raised(history)!r} not in job.log")
            return Symptom("the error has lost its message", test)
        case Outcome.NOISE, _:
            return _noise(failure)
        case Outcome.ABORT | Outcome.CLEAN_ERROR, _:
            return _ending(failure)
        case Outcome.SLOW, _:
            raise InexpressibleError("it came right by itself, and a delay is no bug to report")
    raise InexpressibleError(f"scripts can't show the outcome {finding.outcome.value!r}")
