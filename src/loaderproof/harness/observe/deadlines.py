"""Times the trainer: records what came late, and gives up on a wait once it counts as a hang."""

import dataclasses

from loaderproof.checkers import hang
from loaderproof.harness.job import TrialJob
from loaderproof.harness.observe.clock import Moment
from loaderproof.model import bounds
from loaderproof.model.events import Done, Exit, Expected, Goal, Late, Ready, Stall

_IMPORT_SECONDS = 120.0


class Deadlines:
    """``patience`` is how long the subject may be idle of its own accord."""

    def __init__(self, job: TrialJob, workers: int, patience: float) -> None:
        self._job = job
        self._workers = workers
        self._patience = patience
        self._last_tick = self._silent_since = job.clock.now
        self._was_ready = False
        self._events_read = 0
        self._pending: dict[Expected, Moment] = {}  # and since when

    def tick(self, workers_alive: int, *, is_held: bool) -> None:
        """``is_held``: the trainer has been waiting for the keeper, which is not its delay."""
        job, now = self._job, self._job.clock.now
        self._workers = max(self._workers, workers_alive)
        before, self._last_tick = self._last_tick, now
        if is_held:
            self._pending = {e: since + (now - before) for e, since in self._pending.items()}
        new = job.events[self._events_read :]
        self._events_read += len(new)
        for expected in (event for event in new if isinstance(event, Expected)):
            # Both waits start now, or timing would decide which of them a hang is named after.
            self._pending[expected] = job.last_progress = now
        for met in [e for e in self._pending if job.has(Exit, Done if e.goal == "done" else Exit)]:
            if (waited := (now - self._pending.pop(met)).idle) > met.seconds:
                text = f"the trainer took {waited:.1f} s to {hang.GOALS[met.goal]}"
                job.record(Late(f"{text}; {met.seconds:g} s is prompt", met.goal, waited))
        silence = (job.last_progress - self._silent_since).idle
        if self._was_ready and silence > bounds.PROMPT_SECONDS + self._patience:
            job.record(Late(f"the trainer made no progress for {silence:.1f} s", idle=silence))
        self._silent_since, self._was_ready = job.last_progress, job.has(Ready)

    def hopeless(self, retries: int) -> Stall | None:
        """The wait, if there is one, that has gone on for so long that more would tell nothing."""
        clock = self._job.clock
        waits: list[tuple[Goal, float, Moment]] = [
            (expected.goal, expected.seconds, since) for expected, since in self._pending.items()
        ]
        prompt = (bounds.PROMPT_SECONDS if self._was_ready else _IMPORT_SECONDS) + self._patience
        waits.append(("progress" if self._was_ready else "import", prompt, self._job.last_progress))
        for goal, prompt, since in waits:
            idle, wall = dataclasses.astuple(clock.now - since)
            stall = Stall("", goal, idle, wall, prompt, clock.allowance, self._workers, retries)
            if hang.is_hang(stall):
                return dataclasses.replace(stall, text=hang.describe(stall))
        return None
