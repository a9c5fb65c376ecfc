"""Decides what follows a worker's death: a replacement, a substitute for a sample, or an error.

It reads the ledger and returns a ``Decision``, which the engine applies. The warning about a death
is held back for a moment, so that it can also say whether the replacement resumed exactly.
"""

import dataclasses
import pickle
import signal

from loaderproof.linux import blocking
from loaderproof.loader import hints
from loaderproof.loader.job import Job
from loaderproof.loader.stats import Stats, log
from loaderproof.loader.trainer.deaths import Death, Trouble, with_stack
from loaderproof.loader.trainer.ledger import Decision, Lane, Ledger, Task
from loaderproof.loader.trainer.pool import Worker
from loaderproof.loader.transport import messages
from loaderproof.loader.transport.status_page import (
    IDLE,
    IN_SEVERAL,
    RESUMING,
    STARTING,
    WHOLE_BATCH,
)
from loaderproof.loader.worker import source_of

_WARNING_DELAY_SECONDS = 2.0
_FATAL_SUBSTITUTES = 3
_FAILED_STARTS = 2  # fewer, since an exit status is deliberate and each spawn takes seconds
_FORK_DEADLOCK = f"It waits for a thread that it does not have. {blocking.AFTER_A_FORK}"
_HELD_LOCK = (
    "A lock that it held then is still held, so loading can't go on. A lock from fcntl.flock is "
    "freed when its holder dies. If the sample is only slow, set stall_timeout above its time."
)
_AFRESH = " from a new fork of the trainer as it is now,"
_PHASES = {
    IN_SEVERAL: "while it fetched several samples at once",
    STARTING: "while starting",
    RESUMING: "while catching up with the worker that it replaced",
    IDLE: "between batches",
}


@dataclasses.dataclass
class _Takeover:
    """One worker id, from a death until its replacement has taken over."""

    label: str = ""
    summary: str = ""  # of the death
    warning: str = ""  # not yet logged
    opening: str = ""  # of a warning, where there was no death
    stack: str = ""
    waited: float = 0
    attempt: int = 0
    was_fatal: bool = False
    replays: bool = False
    interim_note: str = ""  # for the warning, if loading ends before the replacement's last word


def _common_position(task: Task) -> int:
    positions = {death.position for death in task.deaths}
    return positions.pop() if len(positions) == 1 else WHOLE_BATCH


def _torchs_opening(pid: int | None, death: Death) -> str:
    """How torch's error for a fatal signal begins, which users' alerts look for."""
    if death.exitcode is None or death.exitcode >= 0:
        return ""
    name = signal.strsignal(-death.exitcode)
    return f"DataLoader worker (pid {pid}) is killed by signal: {name}. "


class Recovery:
    def __init__(self, job: Job, ledger: Ledger, stats: Stats, *, forks: bool) -> None:
        self._job, self._ledger, self._stats, self._forks = job, ledger, stats, forks
        self._source = source_of(job)
        self._takeovers: dict[int, _Takeover] = {}

    def _place(self, number: int, position: int) -> str:
        if (task := self._ledger.tasks.get(number)) is None:
            return _PHASES[min(number, IDLE)]
        return self._source.describe_place(self._job, pickle.loads(task.request.indices), position)

    def describe_place(self, worker: Worker) -> str:
        if worker.task == IDLE and worker.dismissed_at:
            return "while exiting"
        return self._place(worker.task, worker.position)

    def instructions_for(self, worker_id: int, epoch: int) -> messages.Resume:
        lane, takeover = self._ledger.lanes[worker_id], self._takeovers.get(worker_id, _Takeover())
        history = lane.history or ()
        replay = tuple(history) if takeover.replays else ()
        attempt, was_fatal = takeover.attempt, takeover.was_fatal
        return messages.Resume(
            lane.state,
            epoch,
            attempt,
            was_fatal,
            len(history),
            replay,
            lane.failures,
            self._suspects(lane),
        )

    def _suspects(self, lane: Lane) -> int:
        """One death may be chance. After a second, the sample that is to blame must be found."""
        if lane.owed and (lane.owed[0].deaths or lane.owed[0].request.fatal):
            return 1
        enough = 2 if self._job.options.max_retries > 1 else 1
        return len(lane.owed) if lane.deaths_in_a_row >= enough else 0

    def _may_substitute(self, task: Task) -> bool:
        position, fatal = _common_position(task), task.request.fatal
        cap = self._job.options.replace_bad_samples if self._source.can_substitute else 0
        # Marking WHOLE_BATCH as fatal has its samples fetched one by one, to find the bad one.
        chances = 1 if position == WHOLE_BATCH else _FATAL_SUBSTITUTES
        is_within_cap = len({*fatal, position} - {WHOLE_BATCH}) <= cap
        return cap > 0 and fatal.count(position) < chances and is_within_cap

    def _explain_loss(self, task: Task) -> str:
        causes = " or ".join(dict.fromkeys(death.cause for death in task.deaths))
        count = len(task.deaths)
        attempts = "its only attempt" if count == 1 else f"each of {count} attempts"
        return f"{causes} {self._place(task.number, _common_position(task))}, on {attempts}"

    def after_death(self, worker: Worker, death: Death, task: Task | None) -> Decision:
        """The ledger has counted the death. ``task`` is the one that it cut short, if any."""
        self._warn(worker.id)
        lane, earlier = self._ledger.lanes[worker.id], self._takeovers.pop(worker.id, _Takeover())
        place = self._place(death.task if task else min(death.task, IDLE), death.position)
        summary = f"{worker.label} {death.cause} {place}."
        opening, retries = _torchs_opening(worker.child.pid, death), self._job.options.max_retries
        if not death.has_unwound:
            self._stats._last_death = summary
        out_of_retries = task is not None and len(task.deaths) > retries
        failed_start = death.task == STARTING and (death.exitcode or 0) > 0
        decision, deadlocked = Decision(), death.trouble is Trouble.DEADLOCK
        if deadlocked and (lane.deadlocks > 1 or out_of_retries):
            reason = f"{summary} {_FORK_DEADLOCK}" if self._forks else summary
            return Decision(give_up=with_stack(reason, death.stack))
        if task and out_of_retries:
            if not self._may_substitute(task):
                reason = f"{opening}{worker.label} {self._explain_loss(task)}."
                reason, job = with_stack(reason, death.stack), self._job
                would_help = self._source.can_substitute and not job.options.replace_bad_samples
                hint = f"\n{hints.REPLACE}" if job.drop_in and would_help else ""
                return Decision(lose_batch=reason + hint)
            decision = Decision(substitute=_common_position(task))
        elif lane.deaths_in_a_row >= (_FAILED_STARTS if failed_start else 2 * (retries + 1)):
            count = f"It has died {lane.deaths_in_a_row} times in a row without finishing a batch."
            return Decision(give_up=with_stack(f"{opening}{summary} {count}", death.stack))
        afresh = _AFRESH if deadlocked and self._forks else ""
        warning = f"{summary} Replacing it{afresh} and redoing its work."
        takeover = _Takeover(worker.label, summary, warning, stack=death.stack)
        takeover.attempt, takeover.interim_note = earlier.attempt, earlier.interim_note
        takeover.was_fatal = earlier.was_fatal or death.task == RESUMING
        self._takeovers[worker.id] = takeover
        if not lane.owed:  # no replacement is needed yet
            self._warn(worker.id)
        return decision

    def after_abandoned_lock(self, worker: Worker, death: Death) -> Decision:
        """A replacement would wait for the same lock, and what it guards may be half changed."""
        self._warn(worker.id)
        self._takeovers.pop(worker.id, None)
        summary = f"{worker.label} {death.cause} {self._place(death.task, death.position)}."
        reason = f"{summary} Earlier, {self._stats._last_death} {_HELD_LOCK}"
        return Decision(give_up=with_stack(reason, death.stack))

    def after_resuming(self, worker: Worker, ready: messages.Ready) -> Decision:
        restarted = _Takeover(worker.label, f"{worker.label} was restarted.")
        if self._ledger.lanes[worker.id].state.get(messages.STORED):
            restarted.summary = restarted.opening = f"{worker.label} was given a saved state."
        takeover = self._takeovers.setdefault(worker.id, restarted)
        if ready.verdict == messages.GIVE_UP:
            if ready.error:
                self._warn(worker.id)
            summary = self._takeovers.pop(worker.id).summary
            return Decision(give_up=ready.error or f"{summary} {ready.note}")
        if ready.verdict == messages.START_OVER:
            self._warn(worker.id)
            takeover.summary = f"{worker.label} {ready.note}."
            takeover.opening = f"{worker.label} was restarted for another try."
            return Decision(failure=(ready.place,))
        if ready.verdict == messages.RESUMED:
            self._conclude(worker.id, ready.note)
        elif ready.verdict == messages.TRY_AGAIN:
            takeover.attempt += 1
            if ready.note:
                log.warning("%s %s", takeover.summary, ready.note)
        else:
            takeover.replays |= ready.verdict == messages.TRY_REPLAY
            takeover.interim_note = ready.note
        return Decision()

    def _conclude(self, worker_id: int, note: str) -> None:
        takeover = self._takeovers[worker_id]
        if note:
            opening = takeover.warning or takeover.opening or f"{takeover.label} has been replaced."
            takeover.warning = f"{opening} {note}"
        self._warn(worker_id)
        del self._takeovers[worker_id]

    def _warn(self, worker_id: int) -> None:
        if (takeover := self._takeovers.get(worker_id)) and takeover.warning:
            text = with_stack(takeover.warning, takeover.stack)
            takeover.warning = takeover.stack = ""
            log.warning("%s", text)

    def note_waiting(self, seconds: float) -> None:
        for worker_id, takeover in self._takeovers.items():
            takeover.waited += seconds
            if takeover.waited >= _WARNING_DELAY_SECONDS:
                self._warn(worker_id)

    def flush(self) -> None:
        for worker_id, takeover in list(self._takeovers.items()):
            self._conclude(worker_id, takeover.interim_note)
