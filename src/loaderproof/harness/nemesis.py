"""Carries out a schedule's actions, and records whether each fault landed."""

import functools
import re
import resource
import signal
from collections.abc import Callable

from loaderproof.harness import effects
from loaderproof.harness.sandbox import UnavailableError
from loaderproof.harness.stage import Deadline, Stage, Visitor
from loaderproof.harness.storm import REQUIRED_RATE, Storm
from loaderproof.linux.procfs import Stat
from loaderproof.model.history import Kind
from loaderproof.model.schedule import Action, Step

_TARGET_NAMES = {
    "trainer": "the trainer",
    "group": "the whole job",
    "self": "worker processes",
    "worker": "worker processes",
    "workers": "worker processes",
    "writer": "a worker that is blocked in a write",
    "helpers": "helper processes",
    "shm-manager": "torch_shm_manager",
}
_FATAL_ERRANDS = {"segfault": "segfaults", "exit": "calls os._exit(3)"}


class _NotLandedError(Exception):
    def __init__(self, kind: Kind, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind


class Nemesis:
    def __init__(self, stage: Stage, seed: int) -> None:
        self._stage = stage
        self._tree = stage.tree
        self._seed = seed
        self._storms: list[tuple[Action, Storm]] = []

    def carry_out(self, step: Step, visitor: Visitor) -> None:
        actions = iter(step.actions)
        try:
            for action in actions:
                getattr(self, "_" + action.verb.replace("-", "_"))(action, visitor)
        except UnavailableError as error:
            self._stage.record("unavailable", str(error))
        except _NotLandedError as error:
            self._stage.record(error.kind, str(error))
        for action in actions:  # a step that was cut short must not leave anything stopped
            if action.what == "SIGCONT":
                for stat in self._find(action.target, visitor):
                    self._tree.send(stat, signal.SIGCONT)

    def end_storms(self) -> None:
        while self._storms:
            action, storm = self._storms.pop()
            storm.stop()
            tally = f"{storm.sent} signals at {storm.rate:.0f} a second"
            if not storm.sent:
                self._stage.record("absent", f"it has no {_TARGET_NAMES[action.target or '']}")
            elif storm.was_strong_enough:
                self._stage.record("fault", f"the storm ends after {tally}")
            else:
                self._stage.record("missed", f"only {tally}; {REQUIRED_RATE} a second are needed")

    def record_damage(self) -> None:
        """Inspect what the dataset's habits have left, before the keeper kills anything."""
        living = {stat.pid for stat in self._tree.living()}
        folder = str(self._stage.sandbox.root / effects.FOLDER)
        for kind, owner, text in effects.damage_in(folder, living.__contains__):
            self._stage.record("damage", kind, [text], [owner])

    def _find(self, target: str | None, visitor: Visitor) -> list[Stat]:
        tree = self._tree
        if target == "trainer":
            return [stat for stat in tree.living() if stat.pid == (tree.host or tree.trainer)]
        if target == "group":
            return [stat for stat in tree.living() if stat.group == tree.trainer]
        processes = [stat for stat in tree.of_subject() if not stat.is_zombie]
        workers = sorted((s for s in processes if s.pid in tree.workers), key=lambda s: s.pid)
        choices: dict[str | None, Callable[[], list[Stat]]] = {
            "self": lambda: [stat for stat in processes if stat.pid == visitor.pid],
            "worker": lambda: workers and [workers[self._seed % len(workers)]],
            "workers": lambda: workers,
            "writer": lambda: [stat for stat in workers if tree.is_blocked_in_write(stat.pid)][:1],
            "helpers": lambda: [stat for stat in processes if stat not in workers],
            "shm-manager": lambda: [s for s in processes if s.name.startswith("torch_shm_manag")],
        }
        return choices[target]()

    def _require_worker(self, visitor: Visitor) -> None:
        if visitor.pid == self._tree.trainer:
            raise _NotLandedError("absent", "it fetches samples in the trainer's own process")

    def _signal(self, action: Action, visitor: Visitor) -> None:
        target, number = action.target or "", signal.Signals[action.what]
        if target == "self":
            self._require_worker(visitor)
        victims = self._find(target, visitor)
        if not victims:
            had_workers = bool(self._tree.workers)
            if target in ("helpers", "shm-manager") or ("worker" in target and not had_workers):
                raise _NotLandedError("absent", f"it has no {_TARGET_NAMES[target]}")
            raise _NotLandedError(
                "missed", f"{_TARGET_NAMES[target]} had gone before {action.what}"
            )
        whom = (
            "the whole job" if target == "group" else ", ".join(map(self._tree.describe, victims))
        )
        # Recorded first, so that its effects come after it in the history.
        pids = [victim.pid for victim in victims]
        self._stage.record("fault", f"{action.what} to {whom}", (action.what, target), pids)
        if target == "group":
            sent = self._tree.send_to_group(number)
        else:
            sent = sum(self._tree.send(victim, number) for victim in victims) > 0
        if not sent:
            raise _NotLandedError("missed", f"{whom} had gone before {action.what}")
        if number in (signal.SIGKILL, signal.SIGSTOP):
            self._await_effect(victims, stop_is_enough=number == signal.SIGSTOP)

    def _await_effect(self, victims: list[Stat], stop_is_enough: bool = False) -> None:
        def is_hit(victim: Stat) -> bool:
            now = self._tree.proc.stat(victim.pid)
            if now is None or now.start_ticks != victim.start_ticks or now.is_zombie:
                return True
            return stop_is_enough and now.state == "T"

        for victim in victims:
            if not self._stage.wait_until(functools.partial(is_hit, victim)):
                raise _NotLandedError("missed", f"{self._tree.describe(victim)} was not affected")

    def _storm(self, action: Action, visitor: Visitor) -> None:
        find = None if action.target == "group" else lambda: self._find(action.target, visitor)
        storm = Storm(self._stage, signal.Signals[action.what], find)
        text = f"a storm of {action.what} at {_TARGET_NAMES[action.target or '']} begins"
        self._storms.append((action, storm))
        storm.start(lambda: self._stage.record("fault", text))

    def _pause(self, action: Action, visitor: Visitor) -> None:
        self._stage.over.wait(action.amount)

    def _await(self, action: Action, visitor: Visitor) -> None:
        stage, tree = self._stage, self._tree

        def is_trainer_busy() -> bool:
            main_thread = tree.proc.stat(pid := tree.host or tree.trainer or 0, pid)
            return bool(main_thread and main_thread.state in "RD")

        if action.what == "quiet":
            reached = stage.wait_for_quiet()
        elif action.what == "trainer blocked":
            reached = stage.wait_while_busy(is_trainer_busy)
        elif action.what == "stuck sample":
            if not tree.workers:
                raise _NotLandedError("absent", "it has no worker processes")
            reached = stage.wait_until(lambda: stage.held)
        elif action.what == "blocked write":
            if not tree.can_see_system_calls():
                raise UnavailableError("/proc/PID/syscall can't be read or understood here")
            stage.wait_for_quiet()
            if not self._find("writer", visitor):
                raise _NotLandedError("absent", "no worker blocks in a write")
            reached = True
        else:
            reached = stage.wait_until(lambda: action.what in stage.kinds_seen)
        if not reached:
            raise _NotLandedError("missed", f"waited in vain for: {action.what}")

    def _weigh(self, action: Action, visitor: Visitor) -> None:
        held: dict[str, int] = {}

        def is_light() -> bool:
            held.clear()
            for stat in self._tree.living():
                rollup = self._tree.proc.read(f"{stat.pid}/smaps_rollup") or b""
                if found := re.search(rb"Pss_Shmem: +(\d+)", rollup):
                    held[self._tree.describe(stat)] = int(found[1]) * 1024
            if not held:
                raise UnavailableError("/proc does not show Pss_Shmem here")
            return sum(held.values()) <= action.amount

        self._stage.record("fault", "the trainer has dropped an epoch's batches")
        if not self._stage.wait_until(is_light):
            items = [f"{who} maps {size >> 20} MiB" for who, size in held.items()]
            self._stage.record("leak", "shared memory", items, [len(items)])

    def _hold(self, action: Action, visitor: Visitor) -> None:
        self._require_worker(visitor)
        self._stage.record("fault", f"a sample blocks in worker {visitor.pid}", (), [visitor.pid])
        self._stage.held.append(Visitor(visitor.pid, visitor.pipe))
        visitor.pipe = None

    def _release(self, action: Action, visitor: Visitor) -> None:
        if action.what != "stuck samples":
            return visitor.release()
        held = [stuck for stuck in self._stage.held if stuck.pipe is not None]
        self._stage.record("released", "the blocked samples go on", (), [v.pid for v in held])
        for stuck in held:
            stuck.release()
        return None

    def _perform(self, action: Action, visitor: Visitor) -> None:
        if action.what not in _FATAL_ERRANDS:
            if action.target == "self":
                self._require_worker(visitor)
            visitor.release(action.what)  # the probe records whether it landed
            return
        self._require_worker(visitor)
        victims = self._find("self", visitor)
        text = f"worker {visitor.pid} {_FATAL_ERRANDS[action.what]}"
        self._stage.record("fault", text, (), [visitor.pid])
        visitor.release(action.what)
        self._await_effect(victims)

    def _deadline(self, action: Action, visitor: Visitor) -> None:
        self._stage.deadlines.append(Deadline(action.what, action.amount, self._stage.clock.now))

    def _limit(self, action: Action, visitor: Visitor) -> None:
        amount = int(action.amount)
        try:
            resource.prlimit(visitor.pid, getattr(resource, action.what), (amount, amount))
        except (OSError, ValueError) as error:
            raise UnavailableError(f"{action.what} can't be set: {error}") from error
        self._stage.record("fault", f"{action.what} is lowered to {amount}")

    def _shrink_shm(self, action: Action, visitor: Visitor) -> None:
        self._stage.sandbox.shrink_shm(int(action.amount))
        self._stage.record("fault", f"/dev/shm shrinks to {int(action.amount)} bytes")

    def _remove_tmpdir(self, action: Action, visitor: Visitor) -> None:
        self._stage.sandbox.remove_tmpdir()
        self._stage.record("fault", "TMPDIR is removed")

    def _revoke_proc(self, action: Action, visitor: Visitor) -> None:
        self._stage.sandbox.revoke_proc(action.what)
        visitor.release("confirm-hidepid" if "hidepid" in action.what else "confirm-no-proc")
