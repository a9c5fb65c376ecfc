"""Watches one trial from outside its trainer, from the first event to the last leftover."""

import array
import collections
import contextlib
import dataclasses
import json
import os
import select
import signal
import socket
import struct
import threading
import time
import traceback
from collections.abc import Callable

from loaderproof.harness import stacks
from loaderproof.harness.clock import Clock
from loaderproof.harness.deadlines import Deadlines
from loaderproof.harness.leftovers import Leftovers
from loaderproof.harness.limits import Limits, Meter
from loaderproof.harness.nemesis import Nemesis
from loaderproof.harness.roster import Roster
from loaderproof.harness.sandbox import Sandbox
from loaderproof.harness.shm import SharedShm
from loaderproof.harness.spec import TrialSpec
from loaderproof.harness.stage import Stage, TrialOverError, Visitor
from loaderproof.harness.tracer import Tracer
from loaderproof.harness.transcript import Transcript
from loaderproof.harness.tree import Tree
from loaderproof.linux import privileges
from loaderproof.model import plain
from loaderproof.model.history import Event, History
from loaderproof.model.schedule import Schedule, Step
from loaderproof.model.workload import Workload

WAITING = b"waiting\n"  # to the runner, ahead of the history

_TICK_SECONDS = 0.02
_ENDING_POLL_SECONDS = 0.004
# After so long an idle spell the keeper looks less often, and the runner starts another trial.
_LULL_SECONDS, _LULL_TICK_SECONDS = 1.5, 0.1
_SLOW_STDERR_SECONDS = 0.01
_LAST_STDERR_SECONDS = 30.0
_MAX_RETRIES = 100
_MAX_LOGS = 200
_CREDENTIALS = struct.Struct("iII")


class Keeper:
    def __init__(
        self,
        spec: TrialSpec,
        limits: Limits,
        sandbox: Sandbox,
        trainer: int,
        inbox: socket.socket,
        stderr: int,
    ) -> None:
        self._schedule = spec.schedule or Schedule(Workload())
        self._inbox = inbox
        self._tree = Tree(sandbox.open_proc(), trainer)
        self._stage = Stage(self._tree, sandbox, Clock(spec.floor))
        self._nemesis = Nemesis(self._stage, spec.seed)
        self._roster = Roster()
        self._fired: collections.Counter[int] = collections.Counter()
        self._visits: collections.Counter[tuple[str, int | None]] = collections.Counter()
        self._retries: collections.Counter[int] = collections.Counter()  # since the last batch
        self._is_command = spec.subject is not None and spec.subject.kind == "command"
        self._deadlines = Deadlines(
            self._stage, self._schedule.workload.settings.workers, spec.patience
        )
        self._leftovers = Leftovers(self._stage, self._schedule.linger)
        self._meter = Meter(limits, self._tree, sandbox)
        pinpoint = self._schedule.pinpoint
        is_traced = pinpoint is not None and pinpoint.kind != "interrupt"
        self._tracer = Tracer(self._stage, pinpoint) if pinpoint and is_traced else None
        self._steps_running: list[threading.Thread] = []
        self._chores_running: list[threading.Thread] = []
        self._logs = 0
        self._stderr = Transcript()
        self._stderr_reader = threading.Thread(
            target=self._read_stderr, args=(stderr,), daemon=True
        )

    def run(self, connection: socket.socket) -> None:
        stage = self._stage
        self._stderr_reader.start()
        try:
            cancelled = not self._watch(connection)
        finally:
            stage.over.set()
            stderr = self._stderr.excerpt()  # what our own clean-up provokes is not the subject's
            self._end_faults()
            ran_its_course = not self._tree.living()
            self._nemesis.record_damage()
            if isinstance(stage.sandbox.shm, SharedShm):
                stage.sandbox.shm.remove_files_in_use(self._tree)
            self._tree.kill_all()
        if cancelled:
            return
        self._stderr_reader.join(_LAST_STDERR_SECONDS)
        self._record_steps_not_taken()
        if ran_its_course:
            stderr = self._stderr.excerpt()
        if stderr.bytes_cut:
            text = f"{stderr.bytes_cut:,} bytes of stderr were scanned and are not shown"
            stage.record("cut", text, numbers=[stderr.bytes_cut])
        if self._is_command and not stderr.has_every_alarm:  # each is compared with its usual ones
            stage.record("limit", "stderr has more different alarms than the harness can compare")
        lives = self._roster.lives(self._tree.role_of)
        connection.sendall(plain.dumps(History(tuple(stage.events), stderr.text, lives)))

    def _end_faults(self) -> None:
        self._nemesis.end_storms()
        if self._tracer:
            self._tracer.stop()

    def _read_stderr(self, pipe: int) -> None:
        while chunk := os.read(pipe, 1 << 16):
            self._stderr.add(chunk)
            if self._schedule.workload.trainer.slow_stderr:
                time.sleep(_SLOW_STDERR_SECONDS)

    def _watch(self, connection: socket.socket) -> bool:
        """False if the runner has hung up."""
        stage, tree = self._stage, self._tree
        poller = select.poll()
        poller.register(connection, select.POLLIN)
        poller.register(self._inbox, select.POLLIN)
        next_tick, has_told_runner = 0.0, False
        while not stage.over.is_set():
            is_ending = "exiting" in stage.kinds_seen or "exit" in stage.kinds_seen
            is_lull = stage.clock.now.idle - stage.last_event.idle > _LULL_SECONDS
            if is_lull and not has_told_runner:
                connection.sendall(WAITING)
                has_told_runner = True
            patience = _ENDING_POLL_SECONDS if is_ending else _TICK_SECONDS
            patience = _LULL_TICK_SECONDS if is_lull else patience
            if connection.fileno() in dict(poller.poll(patience * 1000)):
                return False
            tree.reap()
            ended = tree.trainer_status
            self._read_inbox()
            if ended is not None and "exit" not in stage.kinds_seen:
                self._note_exit(ended)
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + _TICK_SECONDS
                self._tick()
        return True

    def _note_exit(self, status: int) -> None:
        stage = self._stage
        was_sent = History(tuple(stage.events)).signals_sent("SIGKILL")
        is_killed = status in (-signal.SIGKILL, 128 + signal.SIGKILL) and not was_sent
        if is_killed and self._meter.has_machine_run_out():
            stage.record("limit", "the machine ran out of memory, and the trainer was killed")
        stage.record("exit", numbers=[status])
        self._deadlines.tick(0, is_held=False)
        self._spawn(self._chores_running, self._wind_up)

    def _tick(self) -> None:
        stage = self._stage
        living = self._tree.living()
        self._roster.call(living, stage.elapsed)
        stage.clock.tick(self._tree.is_busy(living))
        if any(thread.is_alive() for thread in self._steps_running + self._chores_running):
            stage.last_progress = stage.clock.now  # it is we who keep the trial waiting
        workers = sum(stat.pid in self._tree.workers for stat in living)
        self._deadlines.tick(workers, is_held=any(t.is_alive() for t in self._chores_running))
        if limit := self._meter.exceeded(living, stage.clock.now.wall):
            stage.record("limit", f"the harness ended the trial at its limit of {limit}")
            stage.over.set()
        elif stage.kinds_seen & {"missed", "unavailable", "absent"} and self._is_pointless():
            stage.over.set()
        elif "exit" not in stage.kinds_seen and (complaint := self._overdue()):
            self._end_faults()
            stage.record("stall", complaint, stacks.collect(self._tree, stage.sandbox.stacks_file))
            stage.over.set()

    def _is_pointless(self) -> bool:
        """After a fault has missed, only an ending that is under way is still worth watching."""
        is_ending = self._stage.kinds_seen & {"error", "done", "exit"}
        return not (is_ending or self._schedule.best_effort)

    def _overdue(self) -> str | None:
        if max(self._retries.values(), default=0) > _MAX_RETRIES:
            return f"a sample that always fails was tried more than {_MAX_RETRIES} times"
        return self._deadlines.overdue()

    def _read_inbox(self) -> None:
        for _ in range(1000):  # a flood must not keep us from the clock
            try:
                raw, ancillary, _, _ = self._inbox.recvmsg(1 << 17, 256, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            extras = {kind: data for _, kind, data in ancillary}
            pid, uid, _ = _CREDENTIALS.unpack(extras[socket.SCM_CREDENTIALS])
            pipes = array.array("i", extras.get(socket.SCM_RIGHTS, b""))
            if pid == 0 or uid not in (os.geteuid(), privileges.NOBODY):
                for pipe in pipes:  # anyone can reach an abstract socket
                    os.close(pipe)
            elif pipes:
                self._receive(*json.loads(raw), visitor=Visitor(pid, pipes[0]))
            else:
                self._note(dataclasses.replace(plain.loads(Event, raw), pid=pid))

    def _note(self, event: Event) -> None:
        if event.kind == "worker":
            self._tree.workers.add(event.pid)
            self._tree.ever_seen.add(event.pid)
        elif event.kind == "epoch":
            self._tree.host = self._tree.host or event.pid
        elif event.kind == "batch":
            self._retries.clear()
        elif event.kind == "own-child":
            self._tree.own_children.update(event.numbers)
        elif event.kind == "log":
            self._logs += 1
            if self._logs > _MAX_LOGS:
                return
        self._stage.add(event)

    def _receive(self, point: str, index: int | None, *, visitor: Visitor) -> None:
        steps = []
        self._visits[point, index] += 1
        for number, step in enumerate(self._schedule.steps):
            beyond = self._visits[point, index] - step.visit
            is_due = beyond == 0 or (beyond > 0 and step.always)
            if (step.point, step.index) == (point, index) and is_due:
                self._fired[number] += 1
                self._retries[number] += 1
                steps.append(step)
        closing = point in ("done", "final")
        running = self._chores_running if closing else self._steps_running
        self._spawn(running, lambda: self._attend(point, steps, visitor))

    def _spawn(self, running: list[threading.Thread], work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                with contextlib.suppress(TrialOverError):
                    work()
            except Exception as error:
                self._stage.record(
                    "missed", f"the harness failed: {error}", [traceback.format_exc()]
                )
                self._stage.over.set()

        running[:] = [thread for thread in running if thread.is_alive()]
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        running.append(thread)

    def _attend(self, point: str, steps: list[Step], visitor: Visitor) -> None:
        stage = self._stage
        try:
            if point == "start":
                stage.clock.end_warm_up(is_traced=self._tracer is not None)
                if sum(stat.threads for stat in self._tree.everyone()) > 1:
                    stage.wait_for_quiet()
                self._leftovers.take_baseline(visitor.pipe)
                if self._tracer:
                    self._tracer.start()
            elif point in ("done", "final"):
                # The trainer waits here for a fault that is still on its way to it.
                self._join_steps()
                self._end_faults()
                if point == "done":
                    self._leftovers.after_loop(visitor.pipe)
            for step in steps:
                self._nemesis.carry_out(step, visitor)
        finally:
            visitor.release()

    def _join_steps(self) -> None:
        for thread in list(self._steps_running):
            thread.join()

    def _wind_up(self) -> None:
        self._join_steps()
        self._end_faults()
        self._leftovers.after_trainer()
        self._stage.over.set()

    def _record_steps_not_taken(self) -> None:
        stage = self._stage
        for number, step in enumerate(self._schedule.steps):
            if number in self._fired:
                continue
            if "done" in stage.kinds_seen and step.point == "fork":
                stage.record("absent", "it starts no process by fork")
            elif "done" in stage.kinds_seen and step.point == "init" and not self._tree.workers:
                stage.record("absent", "it has no worker processes")
            else:
                place = step.point if step.index is None else f"{step.point} {step.index}"
                stage.record("missed", f"no process reached the point '{place}'")
