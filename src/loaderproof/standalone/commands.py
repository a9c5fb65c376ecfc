"""The part of a script that runs a user's command: once with no fault, and then with the faults."""

import dataclasses
import math
import os
import re
import shlex
from collections.abc import Sequence

from loaderproof.faults.guarding import RefuseChanges
from loaderproof.faults.trapping import DataFault
from loaderproof.harness.subjects.training import PLACEHOLDER
from loaderproof.model import bounds, events
from loaderproof.model.action import Step
from loaderproof.model.sources import is_server, label_of
from loaderproof.model.verdict import Failure, Outcome
from loaderproof.standalone import injector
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
from loaderproof.standalone.steps import listing, needs_namespaces, serving_calls, trap

_PROBE = "loaderproof.harness.probe"  # named and not imported, since it needs torch
NAMES = "COMMAND AGAIN runs attach start run sound hit cut output has_landed"
_START_SECONDS = 60  # on top of ten times what the trial took, for a slower machine


def _portable(word: str) -> str:
    """A path below the working folder as a relative one, since it says nothing of the machine."""
    return f"./{label_of(word)}" if word.startswith(os.getcwd().rstrip("/") + "/") else word


def _as_scripted(step: Step) -> Step:
    actions = tuple(
        dataclasses.replace(action, path=label_of(action.path))
        if isinstance(action, DataFault)
        else action
        for action in step.actions
    )
    return dataclasses.replace(
        step, point="start" if step.point == "launch" else step.point, actions=actions
    )


def _torn_file(failure: Failure) -> str:
    left = failure.trial.history.of(events.FileLeft)
    return label_of(left[0].file) if failure.trial.outcome is Outcome.DAMAGE and left else ""


def _symptom(failure: Failure) -> tuple[str, Part]:
    """What the bug is, and a test of ``hit``, the last run, against ``sound``, the first."""
    finding, history = failure.trial.findings[0], failure.trial.history
    if finding.checker:
        raise InexpressibleError("a checker of your own needs a whole trial of a command")
    if finding.outcome is Outcome.HANG:
        idle = bounds.hang_seconds(2) + failure.scenario.schedule.patience
        return "the program hangs", code(f"hit.status is None and hit.silence > {idle:g}")
    if failure.subject.kind == "training":
        if finding.outcome is Outcome.WRONG_DATA:
            test = "hit.status == 0 and hit.weights != sound.weights"
            return "the resumed run ends with other weights", code(test)
        return "the program can't resume", code("hit.status not in (0, None)")
    match finding.outcome, finding.kind:
        case Outcome.WRONG_DATA, _:
            has_passed = "hit.status == 0 and " if history.faulty_file else ""
            return "the batches are not a sound run's", code(f"{has_passed}hit.differs_from(sound)")
        case Outcome.ABORT, kind if re.fullmatch("SIG[A-Z0-9]+", kind):
            test = f"hit.status in (-signal.{kind}, 128 + signal.{kind})"
            return f"the program died of {kind}", code(test, "signal")
        case Outcome.ABORT, _ if history.status == 0:
            test = "hit.status == 0 and hit.received < sound.received"
            return "the program exits with 0 before its work is done", code(test)
        case Outcome.ABORT | Outcome.CLEAN_ERROR, _ if history.status:
            return "the program fails", code("hit.status not in (0, None)")
        case Outcome.CLEAN_ERROR, _:
            test = "any(isinstance(event, Error) for event in hit.events)"
            return "the loader raises", code(test, events.Error)
        case Outcome.LOST_INTERRUPT, _:
            return "Ctrl+C was lost", code("hit.status == 0 and hit.received >= sound.received")
        case Outcome.LEAK, "processes" | "temp files" | "shared memory" as kind:
            test = f"hit.status is not None and hit.left[{kind!r}] > sound.left[{kind!r}]"
            return f"the program leaves {kind} behind", code(test)
        case Outcome.DAMAGE, _ if file := _torn_file(failure):
            key = f"os.path.abspath({file!r})"
            test = f"hit.status == 0 and 0 <= hit.left.get({key}, -1) < sound.left[{key}]"
            return "a file is torn, and the program exits with 0", code(test, "os")
        case Outcome.NOISE, _:
            words = re.split(r"\d|[<(]", finding.summary.partition(": ")[2])[0][:40]
            test = f"hit.log.count({words!r}) > sound.log.count({words!r})"
            return "there is noise on stderr", code(test)
    raise InexpressibleError(f"a command's script can't show {finding.signature!r}")


class CommandScript:
    """``runs`` are the steps of each run that the trial made, as they were placed."""

    def __init__(self, failure: Failure, runs: Sequence[Sequence[Step]]) -> None:
        self._failure, self._schedule = failure, failure.scenario.schedule
        self._is_training = failure.subject.kind == "training"
        paths = [each for each in self._schedule.workload.dataset.data if not is_server(each)]
        self._folders = [label_of(path) for path in paths if os.path.isdir(path)]
        guards = tuple(
            Step("start", None, (RefuseChanges(label_of(path), "it is no folder"),))
            for path in paths
            if self._schedule.traps and not os.path.isdir(path)
        )
        self._runs = [guards, *((*guards, *map(_as_scripted, steps)) for steps in runs)]
        self._traps = sorted({n for s in self._runs[1] for a in s.actions for n in a.traps()})

    def program(self) -> Part:
        subject, dataset = self._failure.subject, self._schedule.workload.dataset
        words, again = (
            [_portable(word) for word in shlex.split(line)]
            for line in (subject.name, subject.again or subject.name)
        )
        link = 'Link(runs()[int(os.environ["REPRO_RUN"])])'
        if self._is_training:
            watch = code(f'watch_updates({link}, "")', f"{_PROBE}.updates:watch_updates")
        else:
            options = dataset.batches, bool(dataset.data), dataset.longest_epoch
            call = f"watch_loaders({link}, {', '.join(map(str, options))})"
            watch = code(call, f"{_PROBE}.agent:watch_loaders")
        each_run = (
            block("[", listing(steps)) + code("],") if steps else "[]," for steps in self._runs
        )
        return join(
            "# Run this script from the folder in which the command works.",
            f"COMMAND = {words!r}",
            when(self._is_training, f"AGAIN = {again!r}"),
            BLANK,
            function(
                "runs()",
                '"""The faults of each run. The first has none, and shows what is right."""',
                block("return [", *each_run),
                "]",
            ),
            function(
                "attach()",
                '"""Each Python below the command calls this once it has imported torch."""',
                watch.within("{}", "os", injector.Link),
            ),
        )

    def _start(self) -> Part:
        is_isolated = (
            self._folders
            or self._failure.trial.findings[0].kind == "shared memory"
            or needs_namespaces(self._schedule.actions)
        )
        isolation = f"mount = isolate_with_layers({self._folders!r})"
        train = "become(words, number, __file__)"
        train = f"(calls.enter(), {train})" if self._traps else train
        return function(
            "start(words, number)",
            when(is_isolated, isolation, injector.isolate_with_layers),
            when(self._traps, trap(self._traps) + code("here = os.getcwd()")),
            code(
                f"job = CommandJob(lambda: {train}, runs()[number], {self._failure.trial.seed})",
                injector.CommandJob,
                injector.become,
            ),
            when(is_isolated, "job.mount = mount"),
            when(self._traps, serving_calls("here")),
            "return job",
        )

    def main(self) -> Part:
        failure, history = self._failure, self._failure.trial.history
        description, test = _symptom(failure)
        usual = math.ceil(_START_SECONDS + 10 * history.seconds)
        # A hang shows only once the limit is over.
        limit = math.ceil(history.seconds + 10) if failure.trial.outcome is Outcome.HANG else usual
        linger = bounds.LEAK_SECONDS if failure.trial.outcome is Outcome.LEAK else 0
        more = f"{linger:g}" + (f", {_torn_file(failure)!r}" if _torn_file(failure) else "")
        if self._is_training:
            runs = code(
                f"""
                def run(words, number, folder, seconds):
                    words = [word.replace({PLACEHOLDER!r}, folder) for word in words]
                    return ending_of(lambda: start(words, number), seconds, {more})
                output = tempfile.mkdtemp()
                os.mkdir(output + "/unbroken"), os.mkdir(output + "/broken")
                sound = run(COMMAND, 0, output + "/unbroken", {usual})
                cut = [
                    run(AGAIN if number > 1 else COMMAND, number, output + "/broken", {limit})
                    for number in range(1, len(runs()))
                ]
                hit, has_landed = cut[-1], cut[0].has_landed
                shutil.rmtree(output)""",
                "tempfile",
                "shutil",
            )
        else:
            runs = join(
                f"sound = ending_of(lambda: start(COMMAND, 0), {usual}, {more})",
                f"hit = ending_of(lambda: start(COMMAND, 1), {limit}, {more})",
                "has_landed = hit.has_landed",
            )
        return block(
            'if __name__ == "__main__":',
            self._start(),
            runs,
            block("if sound.status != 0:", 'give_up("the command fails with no fault")'),
            block("if not has_landed:", 'give_up("the fault did not land")'),
            block(test.within("if {}:"), f'sys.exit("\\nBUG: " + {description!r})'),
            block("if hit.status is None:", 'give_up("the command has not ended")'),
            code("", "sys", "os", injector.ending_of, injector.give_up),
        )
