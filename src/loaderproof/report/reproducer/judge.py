"""How a script tells that the bug has shown, and the supervisor that bounds and cleans it up."""

import dataclasses
import re

from loaderproof.model import bounds
from loaderproof.model.verdict import Outcome
from loaderproof.report.reproducer.source import (
    CANNOT_RUN,
    MARKER,
    InexpressibleError,
    Source,
    block,
    lines,
)

_WORK_SECONDS = 5  # what starting the loader, an epoch and a bare exit may take on top of a bound
_SECONDS_PER_EPOCH = 1
_FAILED_CHECK = 3  # the trainer's status when a check of its own has found the bug

# What the trainer counts before and after its loop.
_CENSUSES = {
    "processes": 'len(list(processes("[RSD]")))',
    "zombies": 'len(list(processes(f"Z {os.getpid()}")))',
    "threads": 'len(os.listdir("/proc/self/task"))',
    "descriptors": 'len(os.listdir("/proc/self/fd"))',
    "shared memory": 'pathlib.Path("/proc/self/maps").read_text().count(" rw-s ")',
    "temp files": 'len(list(pathlib.Path(tmp).rglob("*")))',
}


@dataclasses.dataclass(frozen=True)
class Symptom:
    description: str
    test: str = f"status == {_FAILED_CHECK}"  # an expression in the supervisor
    census: str = ""  # an expression in the trainer, which must not grow
    data: str = ""  # the kind of wrong data that the trainer must look for
    raises: bool = False  # any exception from the subject is the bug


def fail_if(condition: str, explanation: str) -> list[str]:
    """Lines for the trainer. ``explanation`` is the arguments to a print."""
    return block(f"if {condition}:", [f"print({explanation})", f"sys.exit({_FAILED_CHECK})"])


def fail_if_raises(code: list[str]) -> list[str]:
    handler = ["traceback.print_exc()", f"sys.exit({_FAILED_CHECK})"]
    return [*block("try:", code), *block("except Exception:", handler)]


def _leak(source: Source) -> Symptom:
    kind, history = source.finding.kind, source.failure.trial.history
    in_run = any(leak.text == kind for leak in history.before("exit").of("leak"))
    if kind == "temp files" and not in_run:
        return Symptom("temporary files are left behind", "ended and os.listdir(tmp)")
    if any(item.startswith("/dev/shm/") for item in source.finding.evidence):
        source.isolated = True
        if in_run:
            return Symptom("files pile up in /dev/shm", census='len(os.listdir("/dev/shm"))')
        return Symptom("files are left in /dev/shm", 'ended and os.listdir("/dev/shm")')
    if kind == "processes" and not in_run:
        source.isolated |= not history.signals_sent("SIGKILL") + history.signals_sent("SIGTERM")
        linger = f"{max(source.schedule.linger, bounds.LEAK_SECONDS):g}"
        all_gone = f"select.select([all_gone], [], [], {linger})[0]"
        if source.workload.settings.start_method != "fork":  # whose workers inherit no pipe
            source.isolated = True  # and whose semaphores have names in /dev/shm
            in_session = 'any(processes(rf"[RSDT] \\d+ \\d+ {trainer}"))'
            all_gone = f"until(lambda: not {in_session}, {linger})"
        description = f"processes outlive the trainer by more than {linger} s"
        return Symptom(description, f"ended and not {all_gone}")
    if kind not in _CENSUSES:
        raise InexpressibleError(f"it leaks something unknown, {kind!r}")
    source.isolated |= kind == "processes"  # where none can slip away from the count
    return Symptom(
        f"{kind} are left after the loop".replace("memory are", "memory is"), census=_CENSUSES[kind]
    )


def _ending(source: Source) -> Symptom:
    kind = source.finding.kind
    if re.fullmatch("SIG[A-Z0-9]+", kind):
        return Symptom(f"the trainer died of {kind}", f"status == -signal.{kind}")
    if kind == "exit":
        return Symptom("the trainer exited early", 'ended and "Training is over" not in log')
    if source.failure.subject.kind == "monitor":
        return Symptom("the monitor raised", raises=True)  # which error is often down to a race
    if not kind.isidentifier():
        raise InexpressibleError(f"it ended in an unknown way: {source.finding.summary}")
    if source.failure.trial.history.of("saving") and not source.failure.trial.history.of("saved"):
        return Symptom(f"{kind} is raised inside the checkpoint", '"in save_checkpoint" in log')
    return Symptom(f"training ends with {kind}", f're.search(r"(?m)^[\\w.]*\\b{kind}\\b", log)')


def symptom_of(source: Source) -> Symptom:
    finding = source.finding
    if finding.outcome is Outcome.HANG:
        return Symptom("the trainer is still running after {LIMIT} s", "not ended")
    if finding.outcome is Outcome.LEAK:
        return _leak(source)
    if finding.outcome is Outcome.WRONG_DATA:
        return Symptom("the data is wrong", data=finding.kind)
    if finding.outcome is Outcome.LOST_INTERRUPT:
        if source.workload.trainer.catches_interrupt:
            return Symptom("Ctrl+C was lost", 'ended and "Caught Ctrl+C" not in log')
        return Symptom("Ctrl+C was lost", "ended and status != -signal.SIGINT")
    if finding.outcome is Outcome.NOISE:
        # The start of the line, without the pids and addresses that differ from run to run.
        line = re.split(r"\d|[<(]", finding.summary.removeprefix("on stderr: "))[0][:40].strip()
        test = f"{line!r} in log" if line else "log"
        history = source.failure.trial.history
        if history.status == 0 and not history.of("error"):  # a crash of the script is not noise
            test = f"status == 0 and {test}"
        return Symptom("there is noise on stderr", test)
    if finding.outcome is Outcome.SLOW:
        raise InexpressibleError("it came right by itself, and a delay is no bug to report")
    if finding.outcome not in (Outcome.ABORT, Outcome.CLEAN_ERROR):
        raise InexpressibleError(f"scripts can't show the outcome {finding.outcome.value!r}")
    return _ending(source)


def _limit(source: Source, symptom: Symptom) -> float:
    """As in the harness, it is a hang only past the bound, whatever deadline a scenario sets."""
    workload = source.workload
    work = _WORK_SECONDS + _SECONDS_PER_EPOCH * (workload.trainer.epochs - 1)
    counting = bounds.LEAK_SECONDS if symptom.census else 0
    return round(source.slept + work + bounds.hang_seconds(workload.settings.workers) + counting)


def supervisor(source: Source, symptom: Symptom) -> list[str]:
    """The trainer is a fork in a session of its own, which is killed whatever happens."""
    hangs, slow = source.finding.outcome is Outcome.HANG, source.workload.trainer.slow_stderr
    reads_log = bool(re.search(r"\blog\b", symptom.test)) and not slow
    limit = _limit(source, symptom)
    setup = ['tmp = os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp()']
    child = ["os.setsid()", "signal.signal(signal.SIGINT, signal.default_int_handler)"]
    steps = source.schedule.steps
    if {"helpers", "shm-manager"} & {action.target for step in steps for action in step.actions}:
        child.append('os.environ["REPRO_TRAINER"] = str(os.getpid())')
    watch = [f"ended = wait_for(trainer, {limit:g})"]
    if "all_gone" in symptom.test:
        setup.append("all_gone, alive = os.pipe()  # every descendant holds the write end")
        watch.insert(0, "os.close(alive)")
    if reads_log:
        setup.append('stderr = tempfile.TemporaryFile("w+", errors="replace")')
        child.append("os.dup2(stderr.fileno(), 2)")
        watch += ["stderr.seek(0)", "print(log := stderr.read())"]
    if slow:
        setup += lines("""
            reader, writer = os.pipe2(os.O_DIRECT)  # a stderr that takes one write every 40 ms
            fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)""")
        child += ["os.dup2(writer, 2)", 'sys.stderr = open(2, "w", buffering=1)']
        watch[:0] = lines("""
            def relay():
                while os.write(2, os.read(reader, 4096)):
                    time.sleep(0.04)
            in_thread(relay)""")
        watch.append("time.sleep(0.5)")
        if re.search(r"\blog\b", symptom.test):
            raise InexpressibleError("it shows only in the text of a slow stderr")
    tidying = []
    if "listdir" in symptom.test:
        tidied = f"until(lambda: not ({symptom.test}), {bounds.LEAK_SECONDS:g})"
        tidying = [f"{tidied}  # for its children to tidy up"]
    if hangs:
        child.append(f"faulthandler.dump_traceback_later({limit - 0.5:g})")
    if "status" in symptom.test:
        watch += lines("""
            sign = 1 if ended and ended.si_code == os.CLD_EXITED else -1
            status = sign * ended.si_status if ended else None""")
    description = symptom.description.format(LIMIT=f"{limit:g}")
    report = (
        f'f"{MARKER}{description}: {{bug}}"'
        if "listdir" in symptom.test
        else f'"{MARKER}{description}"'
    )
    trainer = [*block("with machinery():", child), "sys.excepthook = sys.__excepthook__"]
    main = [
        *setup,
        *block("if (trainer := os.fork()) == 0:", [*trainer, "train()", "sys.exit()"]),
        *block("try:", [*watch, *tidying, f"bug = {symptom.test}"]),
        *block(
            "finally:",
            [
                "os.kill(trainer, signal.SIGKILL)  # first, as it may not have its group yet",
                *block("with machinery():", ["os.killpg(trainer, signal.SIGKILL)"]),
                "os.waitpid(trainer, 0)",
                "shutil.rmtree(tmp, ignore_errors=True)",
            ],
        ),
        "unknown = broken[0] or not (bug or ended)",
        f"sys.exit({CANNOT_RUN} if unknown else {report} if bug else 0)",
    ]
    return ["", *block('if __name__ == "__main__":', main)]
