"""Times the trainer: records what came late, and says when waiting for it is no use any more."""

import dataclasses

from loaderproof.harness.clock import Moment
from loaderproof.harness.stage import Deadline, Stage
from loaderproof.model import bounds

_IMPORT_SECONDS = 120.0
_GOALS = {"exit": "exit", "done": "get past the loader"}


class Deadlines:
    """``patience`` is how long the subject may be idle of its own accord."""

    def __init__(self, stage: Stage, workers: int, patience: float) -> None:
        self._stage = stage
        self._workers = workers
        self._patience = patience
        self._last_tick = self._silent_since = stage.clock.now
        self._was_ready = False
        self._taken = 0  # how many of the stage's deadlines have been moved to the list below
        self._pending: list[Deadline] = []

    def tick(self, workers_alive: int, *, is_held: bool) -> None:
        """``is_held``: the trainer has been waiting for the keeper, which is not its delay."""
        stage = self._stage
        self._workers = max(self._workers, workers_alive)
        before, self._last_tick = self._last_tick, stage.clock.now
        if is_held:
            self._pending = [_put_off(d, before, self._last_tick) for d in self._pending]
        added = stage.deadlines[self._taken :]
        self._taken += len(added)
        self._pending += added
        for deadline in [d for d in self._pending if {d.until, "exit"} & stage.kinds_seen]:
            self._pending.remove(deadline)
            waited = stage.clock.now.idle - deadline.since.idle
            if waited > deadline.seconds:
                text = f"the trainer took {waited:.1f} s to {_GOALS[deadline.until]}"
                stage.record_delay(f"{text}; {deadline.seconds:g} s is prompt", waited)
        silence = stage.last_progress.idle - self._silent_since.idle
        if self._was_ready and silence > bounds.PROMPT_SECONDS + self._patience:
            stage.record_delay(f"the trainer made no progress for {silence:.1f} s", silence)
        self._silent_since, self._was_ready = stage.last_progress, "ready" in stage.kinds_seen

    def overdue(self) -> str | None:
        """What makes it a hang, once it is one."""
        stage, bound = self._stage, bounds.hang_seconds(self._workers)
        for deadline in self._pending:
            grace = max(bound - deadline.seconds, bounds.PROMPT_SECONDS)
            if stage.clock.has_passed(deadline.seconds, deadline.since, grace):
                seconds = deadline.seconds + grace
                return f"the trainer did not {_GOALS[deadline.until]} within {seconds:g} s"
        prompt = (bounds.PROMPT_SECONDS if self._was_ready else _IMPORT_SECONDS) + self._patience
        grace = bound - bounds.PROMPT_SECONDS if self._was_ready else 0
        if stage.clock.has_passed(prompt, stage.last_progress, grace):
            at_exit = " at interpreter exit" if "exiting" in stage.kinds_seen else ""
            return f"no progress for {prompt + grace:.0f} s{at_exit}"
        return None


def _put_off(deadline: Deadline, start: Moment, end: Moment) -> Deadline:
    since = deadline.since
    later = Moment(since.idle + end.idle - start.idle, since.wall + end.wall - start.wall)
    return dataclasses.replace(deadline, since=later)
