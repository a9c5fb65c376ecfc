"""What follows a worker's death: a replacement, a substitute for a sample, or an error.

A recovery's warning waits briefly for the replacement's word on whether it resumed exactly.
"""

import dataclasses
import pickle

from loaderproof.loader.job import Job
from loaderproof.loader.stats import Stats, log
from loaderproof.loader.trainer.deaths import (
    Death,
    common_position,
    describe_place,
    explain_lost_batch,
    headline,
    with_stack,
)
from loaderproof.loader.trainer.ledger import Ledger, Lost, Task
from loaderproof.loader.transport import messages
from loaderproof.loader.transport.status_page import IDLE, RESUMING, STARTING, WHOLE_BATCH

_WARNING_DELAY_SECONDS = 2.0
_FATAL_SUBSTITUTES = 3
_FAILED_STARTS = 2  # an exit status is the program's own decision, and a spawn takes seconds
_FORK_DEADLOCK = (
    "It waits for a thread that it does not have. A fork has only one thread, so a lock that "
    "another held at the fork stays held, and an event loop, a thread pool or an OpenMP pool that "
    "the trainer has used is gone. Make them in worker_init_fn, or pass "
    "multiprocessing_context='spawn'."
)
_HELD_LOCK = (
    "A lock that it held then is still held, so loading can't go on. A lock from fcntl.flock is "
    "freed when its holder dies. If the sample is only slow, set stall_timeout above its time."
)


@dataclasses.dataclass
class _Case:
    """One worker id, from a death until its replacement has taken over."""

    label: str
    story: str
    warning: str  # not yet logged
    stack: str
    attempt: int = 0
    replays: bool = False
    waited: float = 0
    doubt: str = ""  # stands unless the replacement reports again


class Recovery:
    def __init__(self, job: Job, ledger: Ledger, stats: Stats, *, forks: bool) -> None:
        self._stats = stats
        self._job = job
        self._ledger = ledger
        self._forks = forks
        self._cases: dict[int, _Case] = {}

    def attempt_of(self, worker: int) -> int:
        return self._cases[worker].attempt if worker in self._cases else 0

    def history_to_replay(self, worker: int) -> tuple[messages.Request, ...]:
        case = self._cases.get(worker)
        return tuple(self._ledger.lanes[worker].history or ()) if case and case.replays else ()

    def _lost(self, reason: str, stack: str = "") -> Lost:
        return Lost(with_stack(reason, stack), ends_stream=self._job.iterable)

    def _condemn(self, task: Task) -> bool:
        """Have the sample that keeps killing workers replaced, if that is wanted."""
        position, condemned = common_position(task.deaths), task.request.condemned
        cap = 0 if self._job.iterable else self._job.options.replace_bad_samples
        # Condemning WHOLE_BATCH has its samples fetched one by one, to show the guilty one.
        chances = 1 if position == WHOLE_BATCH else _FATAL_SUBSTITUTES
        if not cap or condemned.count(position) >= chances:
            return False
        if len({*condemned, position} - {WHOLE_BATCH}) > cap:
            return False
        task.request = task.request._replace(condemned=(*condemned, position))
        task.deaths = ()
        self._ledger.lanes[task.worker].deaths_in_a_row = 0
        return True

    def after_death(self, worker: int, label: str, pid: int | None, death: Death) -> None:
        self._warn(worker)
        job, lane, earlier = self._job, self._ledger.lanes[worker], self._cases.pop(worker, None)
        deadlocked_twice = death.deadlocked and lane.deadlocked
        task = self._ledger.record_death(worker, death)
        if task is None and death.task not in (STARTING, RESUMING):
            death = dataclasses.replace(death, task=IDLE)
        indices = pickle.loads(task.request.indices) if task else None
        place = describe_place(job, death.task, death.position, indices)
        story, opening = f"{label} {death.cause} {place}.", headline(pid, death)
        if not death.has_unwound:
            self._stats._last_death = story
        failed_start = death.task == STARTING and (death.exitcode or 0) > 0
        limit = _FAILED_STARTS if failed_start else 2 * (job.options.max_retries + 1)
        out_of_retries = task is not None and len(task.deaths) > job.options.max_retries
        if deadlocked_twice or (death.deadlocked and out_of_retries):
            lane.given_up = self._lost(story + f" {_FORK_DEADLOCK}" * self._forks, death.stack)
        elif task and out_of_retries and not self._condemn(task):
            story = explain_lost_batch(job, task.deaths, indices)
            self._ledger.settle(worker, self._lost(f"{opening}{label} {story}.", death.stack))
        elif lane.deaths_in_a_row >= limit:
            count = f"It has died {lane.deaths_in_a_row} times in a row without finishing a batch."
            lane.given_up = self._lost(f"{opening}{story} {count}", death.stack)
        else:
            afresh = " from a new fork of the trainer as it is now," * (
                death.deadlocked and self._forks
            )
            warning = f"{story} Replacing it{afresh} and redoing its work."
            attempt = earlier.attempt if earlier else 0
            attempt += death.task == RESUMING and not job.iterable  # which skips the canary
            doubt = earlier.doubt if earlier else ""
            self._cases[worker] = _Case(label, story, warning, death.stack, attempt, doubt=doubt)
            if not lane.owed:  # no replacement is needed yet
                self._warn(worker)

    def give_up_on_lock(self, worker: int, label: str, death: Death) -> None:
        """A replacement would wait for the same lock, and what it guards may be half changed."""
        self._warn(worker)
        self._cases.pop(worker, None)
        task = self._ledger.tasks.get(death.task)
        indices = pickle.loads(task.request.indices) if task else None
        phase = death.task if task else min(death.task, IDLE)
        place = describe_place(self._job, phase, death.position, indices)
        reason = f"{label} {death.cause} {place}. Earlier, {self._stats._last_death} {_HELD_LOCK}"
        self._ledger.lanes[worker].given_up = self._lost(reason, death.stack)

    def after_resuming(self, worker: int, label: str, ready: messages.Ready) -> None:
        case = self._cases.setdefault(worker, _Case(label, f"{label} was restarted.", "", ""))
        if ready.verdict == messages.TRY_AGAIN:
            case.attempt += 1
            return
        if ready.verdict == messages.TRY_REPLAY:
            case.replays, case.doubt = True, ready.note
            return
        if ready.verdict == messages.RESUMED_UNCHECKED:
            case.doubt = ready.note
            return
        if ready.verdict == messages.GIVE_UP:
            self._ledger.lanes[worker].given_up = self._lost(f"{case.story} {ready.note}")
        else:
            if ready.note:
                case.warning = f"{case.warning or f'{case.label} has been replaced.'} {ready.note}"
            self._warn(worker)
        del self._cases[worker]

    def _warn(self, worker: int) -> None:
        if (case := self._cases.get(worker)) and case.warning:
            text, case.warning, case.stack = with_stack(case.warning, case.stack), "", ""
            log.warning("%s", text)

    def note_waiting(self, seconds: float) -> None:
        for worker, case in self._cases.items():
            case.waited += seconds
            if case.waited >= _WARNING_DELAY_SECONDS:
                self._warn(worker)

    def flush(self) -> None:
        for worker, case in list(self._cases.items()):
            self.after_resuming(worker, case.label, messages.Ready(messages.RESUMED, case.doubt))
