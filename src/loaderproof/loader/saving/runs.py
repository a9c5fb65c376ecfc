"""Iterators that can be saved. Each has a run, which knows its place and outlives it."""

import contextlib
import copy
import dataclasses
import functools
import pickle
import time
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from loaderproof.loader.compat import iterators
from loaderproof.loader.compat import saving as compat
from loaderproof.loader.job import Job
from loaderproof.loader.saving.order import Order
from loaderproof.loader.saving.retracing import ResumableTrack
from loaderproof.loader.saving.retrying import RetryingTrack
from loaderproof.loader.saving.state import State, warn
from loaderproof.loader.saving.surroundings import Frozen, Surroundings
from loaderproof.loader.saving.track import Course
from loaderproof.loader.stats import count_wait, stats_of
from loaderproof.loader.trainer.engine import Engine
from loaderproof.loader.trainer.iterator import HardenedIterator
from loaderproof.loader.trainer.ledger import Bookmark
from loaderproof.loader.worker import holders
from loaderproof.loader.worker.in_process import InProcessFetcher, tries_in_process
from loaderproof.loader.worker.saved_map import SavedMapSource
from loaderproof.loader.worker.saved_stream import SavedStreamSource
from loaderproof.options import Options

_INDICES_LOST = (
    "The DataLoader's state can't be saved now: its sampler is running, was interrupted or has "
    "raised, so indices may be missing. Save between two batches."
)


def stream_track(
    loader: DataLoader[Any], around: Surroundings, job: Job | None = None
) -> ResumableTrack:
    dataset, size = loader.dataset, getattr(loader.batch_sampler, "batch_size", None)
    course = Course(dataset, lambda: iter(dataset), size, loader.drop_last, loader.collate_fn)
    if job and job.options.retry_on:
        return RetryingTrack(course, around, job, tries_in_process(job.options, stats_of(loader)))
    return ResumableTrack(course, around)


class Run:
    """One iterator's place. ``stored`` is the state that it is to start from."""

    def __init__(self, loader: DataLoader[Any], around: Surroundings, stored: State | None) -> None:
        self.around, self.stored = around, stored
        self.is_stream = isinstance(loader.dataset, IterableDataset)
        self.order = None if self.is_stream else Order(around)
        self.seeds: list[Any] = []
        self.draws = bool(stored and stored.draws)
        self.unfound: Frozen = {}  # generators that the dataset has yet to make

    def stand_in(self, loader: DataLoader[Any], *, draws: bool) -> Any:
        if self.order is not None:
            self.order.is_held = not draws
        return compat.StandIn(loader, self.order, draws)

    def describe(self, state: State, *, is_over: bool) -> None:
        """Fill in the latest epoch's part. ``is_over``: the trainer takes no more of it."""
        state.is_begun, state.seeds, state.draws = True, list(self.seeds), self.draws
        if self.order is not None and (track := self.order.track):
            if track.is_in_step:
                raise RuntimeError(_INDICES_LOST)
            state.track, state.dealt = track.save(), self.order.dealt
            state.undelivered += track.backlog


class WorkersRun(Run):
    engine: Engine

    @property
    def source(self) -> type[SavedMapSource] | type[SavedStreamSource]:
        return SavedStreamSource if self.is_stream else SavedMapSource

    def describe(self, state: State, *, is_over: bool) -> None:
        with self.engine.lock:
            if (progress := self.engine.progress()) is None:
                raise RuntimeError(_INDICES_LOST)
            if not self.is_stream:
                state.undelivered = list(map(pickle.loads, progress.undelivered))
            super().describe(state, is_over=is_over)
            bookmark = progress.bookmark
            if is_over and state.is_persistent and not self.engine.closed:
                bookmark = dataclasses.replace(bookmark, states=self.engine.states_once_idle())
        state.is_finished, state.laps = progress.is_finished, progress.epoch
        state.lanes = list(map(self.source.to_plain, bookmark.states))
        state.ended, state.turn = bookmark.ended, bookmark.turn % state.workers
        self.draws |= any(lane["random"] for lane in state.lanes)
        state.draws = self.draws or not any(bookmark.states)  # before any batch, who knows


class WorkersIterator(HardenedIterator):
    def __init__(
        self, loader: DataLoader[Any], options: Options, run: WorkersRun, *, drop_in: bool
    ) -> None:
        self._run = run
        super().__init__(loader, options, drop_in=drop_in)

    def _set_up(self, loader: DataLoader[Any]) -> Job:
        run = self._run
        iterators.StockIterator.__init__(self, run.stand_in(loader, draws=not run.stored))
        if run.stored:
            compat.set_seeds(self, *run.stored.seeds[:2])
        run.seeds = [*compat.seeds_of(self), None]
        job = iterators.describe_job(self, loader, self._options, drop_in=self._drop_in)
        return dataclasses.replace(job, saves=True)

    def _start_engine(self, loader: DataLoader[Any]) -> None:
        run = self._run
        stored, run.stored, run.engine = run.stored, None, self._engine
        carries_on = bool(stored and not stored.is_finished)

        def restart() -> tuple[Any, int | None]:
            sampler, seed = self.restart_sampler(run.stand_in(loader, draws=not carries_on))
            run.seeds[2] = stored.seeds[2] if stored and carries_on else seed
            return sampler, run.seeds[2]

        if stored is None:
            self._engine.begin_epoch(restart)
            return
        states = list(map(run.source.from_plain, stored.lanes))
        states = states or [{} for _ in range(loader.num_workers)]
        bookmark = Bookmark(states, [False] * len(states))
        if carries_on and stored.lanes:
            bookmark.ended, bookmark.turn = stored.ended, stored.turn
        self._engine.begin_epoch(restart, (stored.laps + (not carries_on), bookmark))


class InProcessRun(Run):
    stream: ResumableTrack | None = None
    is_finished = False
    in_hand: tuple[Any, ...] = ()  # the indices that are being fetched
    numbers: dict[str, Any] | None = None  # the dataset's, after its first batch

    def describe(self, state: State, *, is_over: bool) -> None:
        state.undelivered, state.is_finished = list(self.in_hand), self.is_finished
        super().describe(state, is_over=is_over)
        dataset = self.around.dataset
        if self.stream:
            state.track = self.stream.save()
            return
        state.draws |= self.numbers is None
        if holders.is_stateful(dataset):
            state.lanes = [{"dataset": dataset.state_dict()}]
        elif names := holders.changed_numbers(dataset, self.numbers or {}):
            state.lanes = [{"changing": names}]
        if self.in_hand and self.draws:
            warn(
                "Its state is being saved in the middle of a batch, whose random draws will differ."
            )


class InProcessIterator(compat.BareInProcessIterator):
    def __init__(
        self, loader: DataLoader[Any], options: Options, run: InProcessRun, *, drop_in: bool
    ) -> None:
        super().__init__(run.stand_in(loader, draws=not run.stored))
        self._run, self._stats = run, stats_of(loader)
        if run.stored:
            compat.set_seeds(self, *run.stored.seeds[:2])
        base, shared = compat.seeds_of(self)
        run.seeds = [base, shared, shared]
        job = iterators.describe_job(self, loader, options, drop_in=drop_in)
        if run.order is None:
            run.stream = stream_track(loader, run.around, job)
            if not run.stored:
                run.stream.begin()
            self.make_batch = run.stream.__next__  # type: ignore[method-assign]
        else:
            self._fetch, self._track = (
                InProcessFetcher(job, self._stats),
                iter(run.order.track or ()),
            )

    @classmethod
    def never_saved(cls, loader: DataLoader[Any], options: Options, *, drop_in: bool) -> Any:
        """For ``retry_on``: a stream is tried again as it is resumed, from a known place."""
        around = Surroundings(loader)
        around.loaded = vars(loader).setdefault("_loaderproof_loaded", around.loaded)
        return cls(loader, options, InProcessRun(loader, around, None), drop_in=drop_in)

    def make_batch(self) -> Any:
        run = self._run
        indices: Any = next(self._track)
        run.in_hand = (indices,)
        try:
            batch = self._fetch(indices) if run.numbers is not None else self._fetch_first(indices)
        except Exception:  # which takes the batch's place
            run.in_hand = ()
            raise
        run.in_hand = ()
        return batch

    def _fetch_first(self, indices: Any) -> Any:
        run, around = self._run, self._run.around
        if run.unfound:
            self._make_generators(indices)
        before = around.read()
        batch = self._fetch(indices)
        around.search()
        run.draws |= around.read() != before
        run.numbers = holders.numbers_of(around.dataset)
        return batch

    def _make_generators(self, indices: Any) -> None:
        """A dataset may make its generators on first use, so use it once and go back."""
        run, dataset = self._run, self._run.around.dataset
        states, undo = run.around.read() | run.unfound, None
        if holders.is_stateful(dataset):
            undo = functools.partial(dataset.load_state_dict, copy.deepcopy(dataset.state_dict()))
        with contextlib.suppress(Exception):
            self._fetch(indices)
        if undo:
            undo()
        run.unfound = {}
        if run.around.write(states):
            holders.warn_of_lost_generator()

    def __next__(self) -> Any:
        began = time.perf_counter()
        try:
            return super().__next__()
        except StopIteration:
            self._run.is_finished = True
            raise
        finally:
            count_wait(self._stats, time.perf_counter() - began)
