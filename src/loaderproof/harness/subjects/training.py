"""A training script that is ended and started again. A trial is all its runs in one folder."""

import dataclasses
import shlex
import tempfile
from typing import NamedTuple

from loaderproof.checkers import resume
from loaderproof.checkers.case import Terms
from loaderproof.faults.preemption import KillInCheckpoint, Preempt
from loaderproof.harness.start import shm
from loaderproof.harness.subjects.command import CommandAdapter
from loaderproof.model import events
from loaderproof.model.action import Action, NotLandedError, Step
from loaderproof.model.history import History
from loaderproof.model.schedule import Schedule

PLACEHOLDER = "{dir}"


class Course(NamedTuple):
    """An unbroken run, counted in steps of its optimizers."""

    steps: int
    saves: dict[int, int]  # after how many it wrote a checkpoint, and of what size
    edges: list[int]  # after how many a new epoch began

    @classmethod
    def of(cls, history: History) -> "Course":
        updates = history.of(events.Update)
        trainer = min(updates, key=lambda update: update.rank).pid  # the rank that usually saves
        steps, saves = 0, {}
        for event in (each for each in history.events if each.pid == trainer):
            steps += isinstance(event, events.Update)
            if isinstance(event, events.Checkpoint):
                saves[steps] = event.size
        return cls(steps, saves, resume.epoch_edges(history, trainer))

    def last_save(self, step: int) -> int:
        """The one that a kill right after this step finds on disk."""
        return max(save for save in self.saves if save < step)

    def step_for(self, action: Preempt, resumed_at: int) -> int:
        """After which to end the run. If the script never saves as wanted, the nearest will do."""
        saves = [save for save in self.saves if save > resumed_at]
        if action.checkpoint == "later-epoch" and self.edges:
            saves = [save for save in saves if save >= self.edges[-1]] or saves[-1:]
        elif action.checkpoint in ("later-epoch", "epoch-end") and not self.edges:
            raise NotLandedError(events.Absent("it trains for only one epoch"))
        if not saves:
            raise NotLandedError(events.Absent("it writes no further checkpoint before its end"))
        if action.checkpoint == "next":
            return saves[0] + 1
        wants_edge = action.checkpoint == "epoch-end"
        if fitting := [save for save in saves if (save in self.edges) == wants_edge]:
            return fitting[0] + 1
        end = next((edge for edge in self.edges if edge > saves[0]), self.steps)
        return end if wants_edge else max((saves[0] + end) // 2, saves[0] + 1)

    def _placed_without_saves(self, action: Action) -> Step:
        """A script may save only when it is told to end."""
        if not (isinstance(action, Preempt) and action.has_grace):
            text = f"unbroken, it writes no checkpoint into {PLACEHOLDER} before its last step"
            raise NotLandedError(events.Missed(text))
        end = [*self.edges, self.steps][0]
        is_at_edge = action.checkpoint == "epoch-end" and self.edges
        return Step("update", end if is_at_edge else max(end // 2, 1), (action,))

    def placed(self, actions: list[Action]) -> list[Step]:
        """One step for each run, whose index counts from where that run should begin."""
        if not self.saves:
            return [self._placed_without_saves(actions[0])]
        steps, resumed_at = [], 0
        for action in actions:
            if isinstance(action, Preempt):
                at = self.step_for(action, resumed_at)
                steps.append(Step("update", at - resumed_at, (action,)))
                resumed_at = self.last_save(at)
            else:  # the second checkpoint if there is one, since that may overwrite the first
                at = list(self.saves)[:2][-1]
                steps.append(Step("update", at, (KillInCheckpoint(self.saves[at] // 2),)))
        return steps


def _fresh_folder() -> "tempfile.TemporaryDirectory[str]":
    is_private = tempfile.gettempdir().startswith(shm.PATH)  # each run has a /dev/shm of its own
    return tempfile.TemporaryDirectory(prefix="loaderproof-", dir="/tmp" if is_private else None)


def _followed_by(history: History, run: History) -> History:
    start = history.seconds
    later = (dataclasses.replace(e, time=e.time + start) for e in (events.Restarted(), *run.events))
    lives = (
        dataclasses.replace(
            life, first_seen=life.first_seen + start, last_seen=life.last_seen + start
        )
        for life in run.lives
    )
    stderr = history.stderr + resume.RESTART_LINE + run.stderr
    return History((*history.events, *later), stderr, (*history.lives, *lives))


class TrainingAdapter(CommandAdapter):
    terms = Terms(has_own_loop=True, is_restarted=True)
    driver = "loaderproof.harness.probe.updates:attach"

    def _run(self, schedule: Schedule, seed: int, command: str, folder: str) -> History:
        words = tuple(word.replace(PLACEHOLDER, folder) for word in shlex.split(command))
        spec = dataclasses.replace(self.spec(schedule, seed), command=words, output=folder)
        history = self.launch(spec)
        kept = (e for e in history.events if not isinstance(e, events.Leak))  # as a kill must leave
        return dataclasses.replace(history, events=tuple(kept))

    def run_unbroken(self, schedule: Schedule) -> History:
        with _fresh_folder() as folder:
            return self._run(schedule, 0, self.subject.name, folder)

    def what_it_lacks(self, history: History) -> str | None:
        if not history.has(events.Update):
            return "makes no step of a torch optimizer, so there is nothing to compare"
        return None

    def remarks_on(self, controls: list[History]) -> list[str]:
        if difference := resume.first_difference(*controls):
            text = (
                f"two unbroken runs differ, so no resume can be judged: {difference}. Seed the "
                "script, with torch.manual_seed and its like"
            )
            self.unknown = dataclasses.replace(
                controls[1], events=(*controls[1].events, events.Limit(text))
            )
        return []

    def runs(self, schedule: Schedule, seed: int) -> list[tuple[Step, ...]]:
        return [*zip(Course.of(self.sound_runs(schedule)[0]).placed(schedule.actions)), ()]

    def carry_out(self, schedules: list[Schedule], seed: int) -> History:
        with _fresh_folder() as folder:
            history = run = self._run(schedules[0], seed, self.subject.name, folder)
            for later in schedules[1:]:
                if not run.has(events.Fault):
                    break
                run = self._run(later, seed, self.subject.again or self.subject.name, folder)
                history = _followed_by(history, run)
        return history
