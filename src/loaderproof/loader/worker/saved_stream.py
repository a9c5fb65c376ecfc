"""The source for an IterableDataset whose loader has a ``state_dict``.

A stored state is taken up as a dead worker's is: by plans that are tried in turn, each in a new
process, until one gives the batches that were delivered.
"""

import functools
import pickle
from typing import Any

from loaderproof.loader.transport import messages
from loaderproof.loader.worker.stream_source import (
    AT_START,
    VERIFIED,
    Lap,
    Plan,
    Snapshot,
    StreamSource,
    laps_in,
    snapshots_in,
)

_INCOMPLETE = (
    "Loading the dataset's state_dict did not give the batches that had followed it, so the stream "
    "is replayed from its start, which can be slow."
)
_COUNTED = (
    "Its stream differed when it was replayed, so as many batches were skipped as had been "
    "delivered. Samples may repeat or be missing in this epoch."
)


def _thaw(random: messages.State) -> dict[str, Any]:
    return {name: pickle.loads(random[name]) for name in sorted(random)}


def _freeze(random: dict[str, Any]) -> messages.State:
    return {name: pickle.dumps(value) for name, value in random.items()}


class SavedStreamSource(StreamSource):
    _is_stored = False

    @staticmethod
    def to_plain(state: messages.State) -> dict[str, Any]:
        snapshots = [
            {
                "number": snapshot.number,
                "lap": snapshot.lap._asdict(),
                "random": _thaw(snapshot.random),
                "hooks": [list(hook) for hook in pickle.loads(snapshot.states)],
            }
            for snapshot in snapshots_in(state)
        ]
        return {
            "laps": [lap._asdict() for lap in laps_in(state)],
            "random": _thaw(pickle.loads(state[AT_START])) if AT_START in state else {},
            "snapshots": snapshots,
        }

    @staticmethod
    def starting_from(hooks: list[list[Any]]) -> dict[str, Any]:
        """A plain state of which only the dataset's own part is known."""
        lap = Lap(epoch=1, seed=None)._asdict()
        snapshot = {"number": 0, "lap": lap, "random": {}, "hooks": hooks}
        return {"laps": [lap], "random": {}, "snapshots": [snapshot]}

    @staticmethod
    def from_plain(plain: dict[str, Any]) -> messages.State:
        if not plain["laps"]:
            return {}
        entries: dict[str, Any] = {AT_START: _freeze(plain["random"])}
        for number, lap in enumerate(plain["laps"]):
            entries[f"lap {number}"] = tuple(Lap(**lap))
        # The newest goes into slot 0, which a new worker overwrites last.
        for slot, saved in enumerate(reversed(plain["snapshots"])):
            entries[f"snapshot {slot}"] = Snapshot(
                saved["number"],
                Lap(**saved["lap"]),
                _freeze(saved["random"]),
                pickle.dumps(saved["hooks"]),
            )
        return _freeze(entries) | {messages.STORED: b"yes"}

    def answer(self, request: messages.Request) -> messages.Answer:
        answer = super().answer(request)
        if self._is_stored:
            answer[2][messages.STORED], self._is_stored = b"", False
        return answer

    def _load(self, snapshot: Snapshot, goal: Lap, *, verify: bool) -> bool:
        """As in torchdata, a dataset that is its own iterator gets its state after ``iter``."""
        if hasattr(self._job.dataset, "__next__"):
            of_dataset, of_iterator = pickle.loads(snapshot.states)
            if not of_iterator:
                snapshot = snapshot._replace(states=pickle.dumps([(), of_dataset]))
        return super()._load(snapshot, goal, verify=verify)

    def _run_on_from(self, snapshot: Snapshot, laps: list[Lap]) -> bool:
        own, *later = laps[snapshot.number :]
        return self._load(snapshot, own, verify=True) and self._replay(later, {})

    def _count_off(self, lap: Lap, random_state: messages.State) -> bool:
        self._random.restore(random_state)
        self._begin(Lap(lap.epoch, lap.seed))
        return self._run_up_to(lap, verify=False)

    def _plans(self, resume: messages.Resume, laps: list[Lap]) -> list[Plan]:
        plans, last = super()._plans(resume, laps), laps[-1]
        snapshots = snapshots_in(resume.state)
        # A snapshot that no batch led up to came from torchdata, and nothing earlier is known.
        usable = [
            snapshot
            for snapshot in snapshots
            if (snapshot.number, snapshot.lap.batches) < (self._number, last.batches)
            or not snapshot.lap.batches
        ]
        if usable and (usable[-1].number < self._number or not last.batches):
            plans.insert(0, (functools.partial(self._run_on_from, usable[-1], laps), ""))
            if not last.batches:  # a replay would have nothing to be compared with
                return plans[:1]
        if self._is_stored and self._job.drop_in:  # the script would have gone on without us
            at_start = pickle.loads(resume.state[AT_START])
            plans.append((functools.partial(self._count_off, last, at_start), _COUNTED))
        return plans

    def resume(self, resume: messages.Resume) -> messages.Ready:
        self._is_stored = bool(resume.state.get(messages.STORED))
        ready = super().resume(resume)
        if not self._is_stored:
            return ready
        if ready.verdict == messages.TRY_AGAIN and not resume.attempt:
            return ready._replace(note=_INCOMPLETE if len(snapshots_in(resume.state)) > 1 else "")
        return ready._replace(note="") if ready.note in VERIFIED else ready
