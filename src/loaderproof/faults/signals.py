"""One signal, or a storm of them."""

import functools
import signal
import threading
import time
from dataclasses import dataclass

from loaderproof.faults.recipe import ANYWHERE, IN_STEP, IN_WORKER, Recipe
from loaderproof.faults.targets import Target, await_halt, find, require
from loaderproof.faults.waits import AWAIT_QUIET, Pause
from loaderproof.model.action import Action, NotLandedError, Visitor
from loaderproof.model.events import Absent, Fault, Missed
from loaderproof.model.job import Job

_AIMED_RATE = 5000  # signals a second
_REQUIRED_RATE = 2000
_REQUIRED_COUNT = 200
_ROUND_SECONDS = 0.01  # how soon a new process is in the storm
_MAX_BURST = 500


def _check(name: str, target: Target) -> None:
    if name not in signal.Signals.__members__ or not target:
        raise ValueError(f"can't send {name!r} to {target}")


@dataclass(frozen=True)
class Signal(Action):
    name: str
    target: Target
    may_end_any_worker = False

    def __post_init__(self) -> None:
        _check(self.name, self.target)

    def inject(self, job: Job, visitor: Visitor) -> None:
        number, victims = signal.Signals[self.name], require(job, self.target, visitor)
        pids = tuple(victim.pid for victim in victims)
        role = {"trainer": "trainer", "helpers": "helper", "shm-manager": "helper"}
        whom = ", ".join(f"{role.get(self.target, 'worker')} (pid {p.pid})" for p in victims)
        whom = "the whole job" if self.target == "group" else whom
        # Recorded first, so that its effects come after it in the history.
        job.record(Fault(f"{self.name} to {whom}", pids, self.name, self.target))
        if self.target == "group":
            is_sent = job.send_to_group(number)
        else:
            is_sent = sum(job.send(victim, number) for victim in victims) > 0
        if not is_sent:
            raise NotLandedError(Missed(f"{whom} had gone before {self.name}"))
        if self.name in ("SIGKILL", "SIGSTOP"):
            await_halt(job, victims, "T" if self.name == "SIGSTOP" else "")

    def skip(self, job: Job, visitor: Visitor) -> None:
        if self.name == "SIGCONT":  # a step that was cut short must not leave anything stopped
            for process in find(job, self.target, visitor):
                job.send(process, signal.SIGCONT)

    def strands_files(self) -> bool:
        return self.target in ("helpers", "shm-manager")


@dataclass(frozen=True)
class Storm(Action):
    """Thousands a second, until the loop is over."""

    name: str
    target: Target

    def __post_init__(self) -> None:
        _check(self.name, self.target)

    def inject(self, job: Job, visitor: Visitor) -> None:
        over = threading.Event()
        thread = threading.Thread(target=self._keep_sending, args=(job, visitor, over), daemon=True)
        thread.start()
        job.ongoing.callback(thread.join)
        job.ongoing.callback(over.set)

    def _keep_sending(self, job: Job, visitor: Visitor, over: threading.Event) -> None:
        number, sent, seconds = signal.Signals[self.name], 0, 0.0
        is_announced = False
        while not over.is_set():
            began = time.monotonic()
            senders = [functools.partial(job.send_to_group, number)]
            if self.target != "group":
                victims = find(job, self.target, visitor)
                senders = [functools.partial(job.send, victim, number) for victim in victims]
            if not senders:
                over.wait(_ROUND_SECONDS / 4)
                continue
            if not is_announced:
                is_announced = True
                job.record(Fault(f"a storm of {self.name} at the {self.target} begins"))
            until, is_last = time.monotonic() + _ROUND_SECONDS, False
            while not is_last:
                is_last = time.monotonic() >= until
                # What a busy machine kept us from sending is made up in a burst.
                due = (seconds + time.monotonic() - began) * _AIMED_RATE - sent
                for _ in range(min(int(due), _MAX_BURST)):
                    if not sum(send() for send in senders):
                        is_last = True
                        break
                    sent += 1
                time.sleep(0 if is_last else 1 / _AIMED_RATE)
            seconds += time.monotonic() - began
        tally = f"{sent} signals at {sent / (seconds or 1):.0f} a second"
        if not sent:
            job.record(Absent(f"it has no {self.target.rstrip('s')} process"))
        elif sent >= max(_REQUIRED_COUNT, _REQUIRED_RATE * seconds):
            job.record(Fault(f"the storm ends after {tally}"))
        else:
            job.record(Missed(f"only {tally}; {_REQUIRED_RATE} a second are needed"))


def send(signal: str, target: Target) -> Action:
    return Signal(f"SIG{signal}", target)


def kill(target: Target) -> Action:
    return send("KILL", target)


def storm(signal: str, target: Target) -> Action:
    return Storm(f"SIG{signal}", target)


CTRL_C = send("INT", "group")
KILL_SELF = Recipe("the worker is killed", IN_WORKER, (kill("self"),), 10, "death")

# share_memory_() makes a file in /dev/shm, if only briefly, and a kill at any moment may strand it.
_kill_at_once = functools.partial(Recipe, unfair_habits=("shared-batch",))
_ctrl_c = functools.partial(Recipe, "Ctrl+C is pressed", effect="ending", needs_main_thread=True)
_STOP_JOB = (send("STOP", "group"), Pause(0.3), send("CONT", "group"))

RECIPES = [
    KILL_SELF,
    _kill_at_once("a worker is killed", ANYWHERE, (kill("worker"),), 6, "death"),
    _kill_at_once("all workers are killed", ANYWHERE, (kill("workers"),), 3, "death"),
    _kill_at_once("the trainer is killed", ANYWHERE, (kill("trainer"),), 3, "ending"),
    Recipe("an idle worker is killed", IN_STEP, (AWAIT_QUIET, kill("worker")), 3, "death"),
    Recipe("the helper processes are killed", IN_STEP, (AWAIT_QUIET, kill("helpers")), 4, "death"),
    Recipe("the worker gets SIGTERM", IN_WORKER, (send("TERM", "self"),), 2, "death"),
    Recipe("the worker is stopped", IN_WORKER, (send("STOP", "self"),)),
    Recipe("the job is stopped for a moment", ANYWHERE, _STOP_JOB, 2),
    Recipe("the job gets SIGUSR1", ANYWHERE, (send("USR1", "group"),), 2, handles="SIGUSR1"),
    Recipe("the job gets SIGTERM", ANYWHERE, (send("TERM", "group"),), 2, handles="SIGTERM"),
    Recipe("a storm of SIGCHLD begins", IN_STEP, (storm("CHLD", "trainer"), Pause(0.02))),
    Recipe(
        "a storm of SIGALRM at the job begins",
        IN_STEP,
        (storm("ALRM", "group"), Pause(0.02)),
        handles="SIGALRM",
    ),
    _ctrl_c(("step", "fork"), (CTRL_C,), 4),
    _ctrl_c(IN_WORKER, (AWAIT_QUIET, CTRL_C), 4),
]
