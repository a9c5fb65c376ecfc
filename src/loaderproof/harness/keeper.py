"""Runs beside one trial's trainer, from the first event to the last leftover."""

import contextlib
import dataclasses
import os
import select
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable

from loaderproof.faults.waits import AWAIT_QUIET
from loaderproof.harness import effects
from loaderproof.harness.inject.steps import Steps
from loaderproof.harness.inject.tracer import Tracer
from loaderproof.harness.job import TrialJob, TrialOverError
from loaderproof.harness.limits import Meter
from loaderproof.harness.observe import causes, stacks
from loaderproof.harness.observe.clock import Clock
from loaderproof.harness.observe.deadlines import Deadlines
from loaderproof.harness.observe.inbox import Inbox, Visit
from loaderproof.harness.observe.leftovers import Leftovers
from loaderproof.harness.observe.lifetimes import Lifetimes
from loaderproof.harness.observe.transcript import Transcript
from loaderproof.harness.observe.tree import Tree
from loaderproof.harness.spec import TrialSpec
from loaderproof.harness.start.sandbox import Sandbox
from loaderproof.harness.start.shm import SharedShm
from loaderproof.linux.seccomp import Trap
from loaderproof.model import events, plain
from loaderproof.model.action import Step, Visitor
from loaderproof.model.history import History
from loaderproof.model.schedule import Schedule
from loaderproof.model.workload import Workload

WAITING = b"waiting\n"  # to the runner, ahead of the history

_TICK_SECONDS = 0.02
_ENDING_POLL_SECONDS = 0.004
# After so long an idle spell the keeper looks less often, and the runner starts another trial.
_LULL_SECONDS, _LULL_TICK_SECONDS = 1.5, 0.1
_SLOW_STDERR_SECONDS = 0.01
_LAST_STDERR_SECONDS = 30.0
_MAX_LOGS = 200


class Keeper:
    def __init__(
        self, spec: TrialSpec, sandbox: Sandbox, trainer: int, inbox: Inbox, calls: Trap
    ) -> None:
        self._spec = spec
        self._schedule = schedule = spec.schedule or Schedule(Workload())
        self._inbox = inbox
        self._tree = Tree(sandbox.open_proc(), trainer)
        self._job = job = TrialJob(self._tree, sandbox, Clock(spec.floor), spec.seed, calls)
        self._steps = Steps(schedule.steps)
        self._lifetimes = Lifetimes()
        self._deadlines = Deadlines(job, schedule.workload.settings.workers, spec.patience)
        self._leftovers = Leftovers(job, schedule.linger)
        self._meter = Meter(spec.limits, self._tree, sandbox)
        pinpoint = schedule.pinpoint
        self._tracer = None
        if pinpoint and pinpoint.is_at_a_call:
            self._tracer = Tracer(job, self._tree, pinpoint, str(sandbox.lines_file))
        self._steps_running: list[threading.Thread] = []
        self._counts_running: list[threading.Thread] = []  # of leftovers, which the trainer awaits
        self._ending_faults = threading.Lock()
        self._logs = 0
        self._stderr = Transcript()

    def run(self, connection: socket.socket, stderr_pipe: int) -> None:
        job = self._job
        reader = threading.Thread(target=self._read_stderr, args=(stderr_pipe,), daemon=True)
        reader.start()
        try:
            self._launch()
            cancelled = not self._watch(connection)
        finally:
            job.over.set()
            stderr = self._stderr.excerpt()  # what our own clean-up provokes is not the subject's
            self._end_faults()
            living = {stat.pid for stat in self._tree.living()}
            for kind, owner, text in effects.damage_in(job.data_folder, living.__contains__):
                job.record(events.Damage(text, kind, owner))
            if isinstance(job.sandbox.shm, SharedShm):
                job.sandbox.shm.remove_files_in_use(self._tree)
            self._tree.kill_all()
        if cancelled:
            return
        reader.join(_LAST_STDERR_SECONDS)
        for event in self._steps.not_taken(job):
            job.record(event)
        if not living:
            stderr = self._stderr.excerpt()
        if stderr.bytes_cut:
            job.record(events.Cut(stderr.bytes_cut))
        if (
            self._spec.command and not stderr.has_every_alarm
        ):  # each is compared with its usual ones
            job.record(
                events.Limit("stderr has more different alarms than the harness can compare")
            )
        lives = self._lifetimes.lives(self._tree.role_of)
        connection.sendall(plain.dumps(History(tuple(job.events), stderr.text, lives)))

    def _launch(self) -> None:
        """The trainer waits in its first trapped call until this is done."""
        job = self._job
        job.calls.listen()
        for guard in job.sandbox.guards:
            guard.inject(job, Visitor(job.trainer, None))
        for step in self._steps.due_at("launch", None):
            step.carry_out(job, Visitor(job.trainer, None))
        job.calls.serve(self._note_own_error)

    def _note_own_error(self, error: Exception) -> None:
        self._job.record(events.Missed(f"injecting it raised {error!r}", traceback.format_exc()))
        self._job.over.set()

    def _end_faults(self) -> None:
        with self._ending_faults:
            self._job.ongoing.close()

    def _read_stderr(self, pipe: int) -> None:
        while chunk := os.read(pipe, 1 << 16):
            self._stderr.add(chunk)
            if self._schedule.workload.trainer.slow_stderr:
                time.sleep(_SLOW_STDERR_SECONDS)

    def _watch(self, connection: socket.socket) -> bool:
        """False if the runner has hung up."""
        job, tree = self._job, self._tree
        poller = select.poll()
        poller.register(connection, select.POLLIN)
        poller.register(self._inbox.socket, select.POLLIN)
        next_tick, has_told_runner = 0.0, False
        while not job.over.is_set():
            is_lull = (job.clock.now - job.last_event).idle > _LULL_SECONDS
            if is_lull and not has_told_runner:
                connection.sendall(WAITING)
                has_told_runner = True
            seconds = (
                _ENDING_POLL_SECONDS if job.has(events.Exiting, events.Exit) else _TICK_SECONDS
            )
            seconds = _LULL_TICK_SECONDS if is_lull else seconds
            if connection.fileno() in dict(poller.poll(seconds * 1000)):
                return False
            tree.reap()
            ended = tree.trainer_status
            for message in self._inbox.read():
                self._receive(message) if isinstance(message, Visit) else self._note(message)
            if ended is not None and not job.has(events.Exit):
                self._note_exit(ended)
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + _TICK_SECONDS
                self._tick()
        return True

    def _note_exit(self, status: int) -> None:
        job = self._job
        was_sent = History(tuple(job.events)).signals_sent("SIGKILL")
        is_killed = status in (-signal.SIGKILL, 128 + signal.SIGKILL) and not was_sent
        if is_killed and self._meter.has_machine_run_out():
            job.record(events.Limit("the machine ran out of memory, and the trainer was killed"))
        job.record(events.Exit(status))
        self._deadlines.tick(0, is_held=False)
        self._spawn(self._counts_running, self._wind_up)

    def _tick(self) -> None:
        job, living = self._job, self._tree.living()
        self._lifetimes.note(living, job.elapsed)
        job.clock.tick(self._tree.is_busy(living))
        if any(thread.is_alive() for thread in self._steps_running + self._counts_running):
            job.last_progress = job.clock.now  # it is we who keep the trial waiting
        workers = sum(stat.pid in job.workers for stat in living)
        self._deadlines.tick(workers, is_held=any(t.is_alive() for t in self._counts_running))
        # After a fault has missed, only an ending that is under way is still worth watching.
        has_missed = job.has(events.Missed, events.Unavailable, events.Absent)
        is_ending = job.has(events.Error, events.Done, events.Exit)
        retries = max(self._steps.since_last_batch.values(), default=0)
        if limit := self._meter.exceeded(living, job.clock.now.wall):
            job.record(events.Limit(f"the harness ended the trial at its limit of {limit}"))
            job.over.set()
        elif has_missed and not (is_ending or self._schedule.best_effort):
            job.over.set()
        elif not job.has(events.Exit) and (stall := self._deadlines.hopeless(retries)):
            cause, why = causes.of_stall(self._tree)  # while the faults still hold
            self._end_faults()
            found = stacks.collect(self._tree, job.sandbox.stacks_file)
            job.record(dataclasses.replace(stall, stacks=tuple(found), cause=cause, why=why))
            job.over.set()

    def _note(self, event: events.Event) -> None:
        if isinstance(event, events.WorkerStarted):
            self._tree.workers.add(event.pid)
            self._tree.worker_ids[event.pid] = event.number
            self._tree.ever_seen.add(event.pid)
        elif isinstance(event, events.EpochBegan):
            self._tree.host = self._tree.host or event.pid
        elif isinstance(event, events.Batch):
            self._steps.since_last_batch.clear()
        elif isinstance(event, events.OwnChild):
            self._tree.own_children.add(event.child)
        elif isinstance(event, events.Log):
            self._logs += 1
            if self._logs > _MAX_LOGS:
                return
        self._job.record(event)

    def _receive(self, visit: Visit) -> None:
        steps = self._steps.due_at(visit.point, visit.position)
        running = self._counts_running if visit.point in ("done", "final") else self._steps_running
        self._spawn(running, lambda: self._attend(visit, steps))

    def _spawn(self, running: list[threading.Thread], work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                with contextlib.suppress(TrialOverError):
                    work()
            except Exception as error:
                self._note_own_error(error)

        running[:] = [thread for thread in running if thread.is_alive()]
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        running.append(thread)

    def _attend(self, visit: Visit, steps: list[Step]) -> None:
        job, visitor = self._job, visit.visitor
        try:
            if visit.point == "start":
                job.clock.end_warm_up(is_traced=self._tracer is not None)
                if sum(stat.threads for stat in self._tree.everyone()) > 1:
                    job.wait_until(AWAIT_QUIET.condition(job))
                self._leftovers.take_baseline(visitor.pipe)
                if self._tracer:
                    self._tracer.start()
            elif visit.point in ("done", "final"):
                self._finish_steps()  # the trainer waits here for a fault that is on its way to it
                if visit.point == "done":
                    self._leftovers.after_loop(visitor.pipe)
            for step in steps:
                step.carry_out(job, visitor)
        finally:
            visitor.release()

    def _finish_steps(self) -> None:
        for thread in list(self._steps_running):
            thread.join()
        self._end_faults()

    def _wind_up(self) -> None:
        self._finish_steps()
        self._leftovers.after_trainer()
        self._job.over.set()
