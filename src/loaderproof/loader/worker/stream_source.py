"""The source for an IterableDataset.

A lap is one worker's pass over its stream in one epoch. The state is a checksum of each lap so far,
the random generators at the last lap's start, and snapshots if the dataset has a ``state_dict``.
A replacement goes back to some earlier point, runs forward to where its predecessor was, and
carries on only if the checksum is the same. If not, it has used up its copy of the dataset, so a
further replacement tries the next plan.

A generator dies with its error, so a retry is a replacement too.
"""

import contextlib
import functools
import pickle
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import xxhash

from loaderproof.loader.compat import workers as compat
from loaderproof.loader.job import Job
from loaderproof.loader.transport import exceptions, messages
from loaderproof.loader.transport.status_page import DISMISSED, POSITION, WHOLE_BATCH, Dismissed
from loaderproof.loader.worker import collating
from loaderproof.loader.worker.budget import Budget
from loaderproof.loader.worker.holders import LoadedStates, is_stateful
from loaderproof.loader.worker.producing import END, EndOfStream, Producer, Product
from loaderproof.loader.worker.random_state import RandomState
from loaderproof.loader.worker.source import Source
from loaderproof.loader.worker.tries import Tries

_CHEAP_SNAPSHOT_SECONDS = 0.002  # a slower one is taken only often enough to cost this share:
_SNAPSHOT_SHARE = 0.05
AT_START = "random at the lap's start"

FROM_STATE = (
    "Its stream was resumed from the dataset's state_dict, and the batches since that state came "
    "out the same. If the state leaves out something that they did not use, later samples may "
    "differ."
)
REPLAYED = "Its stream was replayed, and every batch of this epoch came out the same."
_LAST_LAP_REPLAYED = (
    f"{REPLAYED} If the dataset keeps state from earlier epochs that they did not use, later "
    "samples may differ."
)
_TRUSTED = (
    "Its stream was resumed from the dataset's state_dict. That could not be verified, because "
    "the stream differs from run to run."
)
_NEW_COPY = (
    "Its earlier epochs could not be replayed, so it starts this one from a fresh copy of the "
    "dataset, as a worker that is not persistent does."
)
RESTARTED = (
    "Its place in the stream could not be verified, so it starts the stream again "
    "(restart_streams=True). Samples may repeat or be missing in this epoch."
)
_FROM_THE_TOP = (
    "It had delivered nothing, so its stream starts again. Samples that it had taken from a shared "
    "source, such as a queue or an inherited file, are lost."
)
_UNVERIFIABLE = (
    "Its stream can't be resumed: when it was replayed, it differed from what had been delivered, "
    "so going on could repeat or skip samples. Make the dataset deterministic, give it state_dict "
    "and load_state_dict, or pass restart_streams=True to start that worker's stream again."
)

VERIFIED = (FROM_STATE, REPLAYED, _LAST_LAP_REPLAYED)

Plan = tuple[Callable[[], bool], str]  # a way to resume, and what the user must be told of it


class Lap(NamedTuple):
    epoch: int
    seed: int | None
    samples: int = 0
    batches: int = 0  # errors and the end count too
    first_digest: int = 0
    digest: int = 0


class Snapshot(NamedTuple):
    number: int  # of the lap
    lap: Lap
    random: messages.State
    states: bytes  # the dataset's and its iterator's, pickled


def laps_in(state: messages.State) -> list[Lap]:
    laps: list[Lap] = []
    while record := state.get(f"lap {len(laps)}"):
        laps.append(Lap(*pickle.loads(record)))
    return laps


def snapshots_in(state: messages.State) -> list[Snapshot]:
    """The older first."""
    saved = [pickle.loads(value) for name, value in state.items() if name.startswith("snapshot ")]
    return sorted(saved, key=lambda snapshot: (snapshot.number, snapshot.lap))


class StreamSource(Source):
    can_run_out = True
    shares_file_offsets = True  # the workers may be meant to each read what comes next

    @staticmethod
    def describe_place(job: Job, indices: Any, position: int) -> str:
        is_whole = position == WHOLE_BATCH
        return "while preparing a batch" if is_whole else f"in sample {position} of its stream"

    def __init__(self, job: Job, producer: Producer, status: memoryview, tries: Tries) -> None:
        self._job = job
        self._producer = producer
        self._status, self._tries = status, tries
        self._lasting: Exception | None = None  # an error for which no try was left
        self._collate = collating.in_place_of(job.collate_fn)
        self._random = RandomState(job.dataset, job.collate_fn)
        self._loaded = LoadedStates()
        self._number = -1
        self._snapshots = 0
        self._snapshot_budget = Budget(_SNAPSHOT_SHARE, free_seconds=_CHEAP_SNAPSHOT_SECONDS)
        self._begin(Lap(epoch=-1, seed=None))

    def _begin(self, lap: Lap) -> None:
        self._loaded.expire()
        self._lap = lap
        self._iterator: Iterator[Any] | None = None
        self._exhausted = self._ended = False
        self._fetched = 0  # samples that the lap does not count yet

    def close(self) -> None:
        self._iterator = None  # so that a generator's ``finally`` runs

    def _open(self) -> Iterator[Any]:
        if self._iterator is None:
            self._iterator = iter(())  # which stays if the dataset's __iter__ raises
            if self._lap.seed is not None:
                compat.seed_datapipe(self._job.dataset, self._lap.seed)
            try:
                self._iterator = iter(self._job.dataset)
            except Exception as error:
                self._start_over(error)
                raise
        return self._iterator

    def _start_over(self, error: Exception) -> None:
        """It returns if the error is to be passed on."""
        if self._tries.covers(error) and error is not self._lasting:
            where = self.describe_place(self._job, None, self._status[POSITION])
            self._tries.start_over(error, (self._lap.epoch, self._lap.batches), where)
            self._lasting = error

    def _fetch(self) -> Any:
        job = self._job
        samples: list[Any] = []
        iterator, size, status = self._open(), job.batch_size or 1, self._status
        first = self._lap.samples
        try:
            for status[POSITION] in () if self._exhausted else range(first, first + size):
                if status[DISMISSED]:
                    raise Dismissed
                samples.append(next(iterator))
        except StopIteration:
            self._exhausted = True
        except Exception as error:
            self._start_over(error)
            raise
        finally:
            self._fetched = len(samples)
        status[POSITION] = WHOLE_BATCH
        if not samples or (job.drop_last and len(samples) < size):
            raise EndOfStream
        try:
            return self._collate(samples if job.batched else samples[0])
        except StopIteration as error:
            if not job.drop_in:
                raise
            exceptions.warn_of_early_end(error)
            raise EndOfStream from error
        except Exception as error:
            self._start_over(error)
            raise

    def _count(self, product: Product) -> None:
        lap = self._lap
        digest = xxhash.xxh3_64_intdigest(product.digest.to_bytes(8, "big"), lap.digest)
        first = lap.first_digest if lap.batches else digest
        samples, self._fetched = lap.samples + self._fetched, 0
        self._lap = Lap(lap.epoch, lap.seed, samples, lap.batches + 1, first, digest)
        self._ended = product.kind == messages.END

    def _random_state(self) -> messages.State:
        self._random.changes()
        return self._random.latest

    def answer(self, request: messages.Request) -> messages.Answer:
        changes = {}
        if request.epoch != self._lap.epoch:
            self._number += 1
            self._begin(Lap(request.epoch, request.seed))
            self._random.search()
            changes[AT_START] = pickle.dumps(self._random_state())
        if self._ended:
            return END.kind, END.parcel, {}, []
        product = self._producer.produce(self._fetch, digest=True)
        self._count(product)
        if self._tries.failures:
            self._tries.failures.clear()
            self._lasting = None
        changes[f"lap {self._number}"] = pickle.dumps(tuple(self._lap))
        if product.kind == messages.BATCH and (snapshot := self._snapshot()):
            self._snapshots += 1  # two are kept: only the older can be checked against a batch
            changes[f"snapshot {self._snapshots % 2}"] = snapshot
        return product.kind, product.parcel, changes, []

    def _snapshot(self) -> bytes | None:
        dataset, began = self._job.dataset, time.monotonic()
        holders: list[Any] = [dataset, None if self._iterator is dataset else self._iterator]
        # At its end, a dataset may already have reset itself for the next epoch.
        is_due = not self._exhausted and self._snapshot_budget.is_due()
        if not is_due or not any(map(is_stateful, holders)):
            return None
        snapshot = None
        with contextlib.suppress(Exception):  # then the stream is replayed instead
            states = [(holder.state_dict(),) if is_stateful(holder) else () for holder in holders]
            frozen = pickle.dumps(states)
            snapshot = pickle.dumps(Snapshot(self._number, self._lap, self._random_state(), frozen))
        if self._lap.batches > 1:
            self._snapshot_budget.spend(began)
        return snapshot

    def _run_up_to(self, goal: Lap, *, verify: bool = True) -> bool:
        while self._lap.batches < goal.batches:
            self._count(self._producer.remake(self._fetch))
            if verify and self._lap.first_digest != goal.first_digest:
                return False
        is_same, self._lap = self._lap.digest == goal.digest, goal
        return is_same or not (verify or self._lasting)  # which may have ended the stream

    def _replay(self, laps: list[Lap], random_state: messages.State) -> bool:
        self._random.restore(random_state)
        for lap in laps:
            self._begin(Lap(lap.epoch, lap.seed))
            if not self._run_up_to(lap):
                return False
        return True

    def _load(self, snapshot: Snapshot, goal: Lap, *, verify: bool) -> bool:
        self._begin(snapshot.lap)
        try:
            of_dataset, of_iterator = pickle.loads(snapshot.states)
            if of_dataset:
                self._loaded.load(self._job.dataset, *of_dataset)
            iterator: Any = self._open()
            if of_iterator:
                iterator.load_state_dict(*of_iterator)
        except Exception as error:
            self._start_over(error)
            return False
        self._random.restore(snapshot.random)
        return self._run_up_to(goal, verify=verify)

    def _start_afresh(self, random_state: messages.State) -> bool:
        self._random.restore(random_state)  # or it would draw what its first epoch drew
        return True

    def _plans(self, resume: messages.Resume, laps: list[Lap]) -> list[Plan]:
        """The ways to resume, the most exact and quickest first."""
        last, plan = laps[-1], functools.partial
        at_start = pickle.loads(resume.state[AT_START])
        snapshots = [s for s in snapshots_in(resume.state) if s.number == self._number]
        checkable = [s for s in snapshots if s.lap.batches < last.batches]
        plans: list[Plan] = [
            (plan(self._load, s, last, verify=True), FROM_STATE) for s in checkable[-1:]
        ]
        caveat = _LAST_LAP_REPLAYED if len(laps) > 1 else REPLAYED
        plans.append((plan(self._replay, [last], at_start), caveat))
        if len(laps) > 1:  # the dataset may count its epochs
            plans.append((plan(self._replay, laps, {}), REPLAYED))
        if last.epoch != resume.epoch:
            return [*plans, (plan(self._start_afresh, at_start), _NEW_COPY)]
        plans += [(plan(self._load, s, last, verify=False), _TRUSTED) for s in snapshots[-1:]]
        if self._job.options.restart_streams:
            plans.append((plan(self._start_afresh, at_start), RESTARTED))
        return plans

    def resume(self, resume: messages.Resume) -> messages.Ready:
        if not (laps := laps_in(resume.state)):
            return messages.Ready(messages.RESUMED, _FROM_THE_TOP)
        self._number = len(laps) - 1
        plans = self._plans(resume, laps)
        attempt, caveat = plans[min(resume.attempt, len(plans) - 1)]
        if attempt():
            return messages.Ready(messages.RESUMED, caveat)
        if self._lasting:
            return messages.Ready(messages.GIVE_UP, error=self._producer.capture(self._lasting))
        if resume.attempt + 1 < len(plans):
            return messages.Ready(messages.TRY_AGAIN)
        return messages.Ready(messages.GIVE_UP, _UNVERIFIABLE)
