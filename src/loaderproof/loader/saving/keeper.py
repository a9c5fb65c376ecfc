"""A loader's ``state_dict`` and ``load_state_dict``, and the iterators that go with them.

A state from between two epochs takes effect as it is loaded, so that the script can still call
``set_epoch``. One from within an epoch takes effect in the next ``iter``.
"""

import copy
import time
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from loaderproof.loader import compat
from loaderproof.loader.compat import torchdatas
from loaderproof.loader.saving import callers, conversion, envelope, fitting, order, plain, runs
from loaderproof.loader.saving.retracing import DiffersError, ResumableTrack
from loaderproof.loader.saving.state import State, refuse, warn
from loaderproof.loader.saving.surroundings import Frozen, Surroundings, freeze, is_of_order, thaw
from loaderproof.loader.worker import holders
from loaderproof.loader.worker.budget import Budget
from loaderproof.options import Options

_NOT_RESTORED = (
    "Each epoch's seeds come from torch's global generator, which is not as it was when the state "
    "was saved, so later epochs will differ. Restore it with torch.set_rng_state, or give the "
    "loader a generator of its own."
)


def _trainers_digest() -> int:
    return plain.digest(torch.get_rng_state())


def _check_epochs(around: Surroundings, saved: list[int | None]) -> None:
    for part, asked, unfinished in zip(around.parts, around.epochs(), saved, strict=False):
        if (
            hasattr(part, "set_epoch")
            and asked is not None
            and unfinished is not None
            and asked > unfinished
        ):
            warn(
                f"set_epoch({asked}) was called, but the state is from within epoch {unfinished}, "
                "so this iterator gives the rest of that, which may be empty. Start with that "
                "epoch, or save after its loop has ended."
            )
            return


class Keeper:
    def __init__(self, drop_in: bool) -> None:
        self._drop_in = drop_in
        self._around: Surroundings | None = None
        self._run: runs.Run | None = None
        self._loaded: State | None = None
        self._unfound: Frozen = {}  # generators that the dataset has yet to make
        self._was_restored = False  # torch's global generator, when the state was loaded
        self._torchdatas: Any = None  # what the loaded state was made from, if it was not ours
        self._skipped = 0  # batches that such a state does not account for
        self._searches = Budget(share=0.02, free_seconds=0.001)

    def __getstate__(self) -> dict[str, Any]:
        """A copy of the loader has no iterator."""
        return vars(self) | {"_around": None, "_run": None}

    @property
    def is_new(self) -> bool:
        return not (self._run or self._loaded)

    def _surroundings(self, loader: DataLoader[Any]) -> Surroundings:
        if not (self._around and self._around.are_of(loader)):
            self._around = Surroundings(loader)
            self._around.search()
        return self._around

    def _blank_state(self, loader: DataLoader[Any]) -> State:
        settings, is_persistent = order.settings_of(loader), fitting.is_persistent(loader)
        return State(settings, loader.num_workers, is_persistent, *order.share_of(loader))

    def save(self, loader: DataLoader[Any]) -> dict[str, Any]:
        around = self._surroundings(loader)
        if self._loaded and self._torchdatas:
            return dict(self._torchdatas)
        if self._loaded and not self._loaded.is_finished:
            return envelope.pack(self._loaded)
        if self._searches.is_due():
            began = time.monotonic()
            around.search()
            self._searches.spend(began)
        epoch = callers.next_epoch_of_lightning()
        if self._loaded:
            state = copy.copy(self._loaded)
        else:
            state = self._blank_state(loader)
            state.is_in_order = loader.in_order or not loader.num_workers
            if self._run:
                self._run.describe(state, is_over=epoch is not None)
                self._note_trainer(state, loader)
        unfound = self._run.unfound if self._run else self._unfound
        state.generators, state.epochs = thaw(around.read_held() | unfound), around.epochs()
        if epoch is not None:
            # It calls set_epoch only after its first ``iter``, when indices have been drawn.
            state.is_finished = True
            for position, sampler in enumerate(around.samplers):
                if hasattr(sampler, "set_epoch"):
                    state.epochs[position] = epoch
        if state.is_finished:
            self._trim(state, around)
        return envelope.pack(state)

    def _note_trainer(self, state: State, loader: DataLoader[Any]) -> None:
        if self._drop_in or loader.generator is not None:
            return
        samplers = self._surroundings(loader).samplers
        shuffles = any(getattr(sampler, "generator", ...) is None for sampler in samplers)
        is_map = not isinstance(loader.dataset, IterableDataset)
        if shuffles or (is_map and state.draws and state.workers and not state.is_persistent):
            state.trainer = _trainers_digest()

    def _trim(self, state: State, around: Surroundings) -> None:
        """Leave out what the next epoch does not depend on."""
        state.undelivered, state.ended, state.turn, state.dealt = [], [], 0, 0
        if state.workers and not state.is_persistent:
            state.lanes = []
        if not state.track:
            return
        if isinstance(around.dataset, IterableDataset):
            if not (state.track["hooks"] or set(around.counters()[-1]) - {"epoch"}):
                state.track = None
        elif order.is_torchs(around.samplers):
            state.track = None

    def load(self, loader: DataLoader[Any], stored: Any) -> None:
        is_theirs, skipped = self._drop_in and torchdatas.is_stored_by_torchdata(stored), 0
        if is_theirs:
            state: State | None = (converted := self._blank_state(loader))
            skipped = conversion.convert(stored, converted, loader)
        else:  # torchdata takes {} as no state
            state = None if isinstance(stored, dict) and not stored else envelope.unpack(stored)
        self._take_up(loader, state and fitting.fit(state, loader, drop_in=self._drop_in))
        self._torchdatas, self._skipped = stored if is_theirs else None, skipped

    def _take_up(self, loader: DataLoader[Any], state: State | None) -> None:
        compat.drop_persistent_iterator(loader)
        self._run, self._loaded, self._unfound = None, None, {}
        if state is None:
            return
        around = self._surroundings(loader)
        self._was_restored = state.trainer in (None, _trainers_digest())
        self._unfound = around.write(freeze(state.generators))
        if state.is_finished:
            self._take_up_finished(loader, state)
        self._loaded = state

    def _take_up_finished(self, loader: DataLoader[Any], state: State) -> None:
        around = self._surroundings(loader)
        # The script may have called set_epoch for the coming epoch already.
        epochs = [
            (hasattr(part, "set_epoch") and own) or saved
            for part, own, saved in zip(around.parts, around.epochs(), state.epochs, strict=False)
        ]
        if state.track:
            is_stream = isinstance(loader.dataset, IterableDataset)
            track = (
                runs.stream_track(loader, around) if is_stream else order.Order(around).new_track()
            )
            try:
                # A source that loads its place and does not go on begins the next epoch there.
                unhooked = {"hooks": None} if state.track["start"] else {}
                problem = track.resume(state.track | unhooked)
            except DiffersError:
                problem = (
                    f"The {'stream' if is_stream else 'sampler'} gave something else when its last "
                    "epoch was replayed, so later epochs may differ. Give it state_dict and "
                    "load_state_dict."
                )
            if problem:
                warn(problem)
        around.set_epochs(epochs)
        self._restore_dataset(state, around)

    def _restore_dataset(self, state: State, around: Surroundings) -> None:
        if not state.workers and state.lanes and "dataset" in state.lanes[0]:
            around.dataset.load_state_dict(copy.deepcopy(state.lanes[0]["dataset"]))
        self._unfound = around.write(freeze(state.generators))

    def _resume(self, track: ResumableTrack, state: State, options: Options) -> None:
        assert state.track is not None
        try:
            if problem := track.resume(state.track):
                warn(problem)
        except DiffersError as error:
            is_stream = state.settings["kind of dataset"] == "iterable"
            refuse(str(error), drop_in=self._drop_in or (is_stream and options.restart_streams))
        track.backlog.extend(state.undelivered)

    def iterator(self, loader: DataLoader[Any], options: Options) -> Any:
        if self.is_new and envelope.is_ours(left := callers.state_left_by_lightning(loader)):
            self.load(loader, left)
        state, around, drop_in = self._loaded, self._surroundings(loader), self._drop_in
        if state and not self._was_restored and state.trainer != _trainers_digest():
            warn(_NOT_RESTORED)
        within = state if state and not state.is_finished else None
        keeps_workers = state and state.is_persistent and state.is_begun
        stored = state if keeps_workers and fitting.is_persistent(loader) else within
        run = (runs.WorkersRun if loader.num_workers else runs.InProcessRun)(loader, around, stored)
        if within:
            _check_epochs(around, within.epochs)
            around.set_epochs(within.epochs)
            around.write(freeze(within.generators))
            if run.order is not None:
                self._resume(run.order.new_track(within.dealt), within, options)
                self._restore_dataset(within, around)
        iterator: Any
        if isinstance(run, runs.WorkersRun):
            loader.check_worker_number_rationality()
            iterator = runs.WorkersIterator(loader, options, run, drop_in=drop_in)
        else:
            assert isinstance(run, runs.InProcessRun)
            iterator = runs.InProcessIterator(loader, options, run, drop_in=drop_in)
            if within and run.stream:
                self._resume(run.stream, within, options)
                self._restore_dataset(within, around)
        if self._run:  # whose epoch may have had no batch left
            run.unfound = self._run.unfound
        elif unfound := {n: s for n, s in self._unfound.items() if not is_of_order(n)}:
            if loader.num_workers:
                holders.warn_of_lost_generator()
            elif not run.is_stream:
                run.unfound = unfound
        self._run, self._loaded, self._unfound = run, None, {}
        skipped, self._skipped = self._skipped, 0
        for _ in range(skipped):
            next(iterator, None)
        return iterator
