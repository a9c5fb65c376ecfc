"""The source for a map-style dataset whose loader has a ``state_dict``.

What is stored is the generators that have been drawn from, and the dataset's own state. There is
no canary in it, since resuming must not load a sample that has been delivered.
"""

import pickle
from typing import Any

from loaderproof.loader.job import Job
from loaderproof.loader.transport import messages
from loaderproof.loader.worker import holders
from loaderproof.loader.worker.map_source import CANARIES, MapSource
from loaderproof.loader.worker.producing import Producer
from loaderproof.loader.worker.tries import Tries

# The entries that are not generators.
_DATASET, _CHANGING, _EPOCH = _OWN = ("dataset", "changing", "epoch")


class SavedMapSource(MapSource):
    @staticmethod
    def to_plain(state: messages.State) -> dict[str, Any]:
        left_out = (*CANARIES, messages.STORED)
        random = {name: pickle.loads(state[name]) for name in sorted(state) if name not in left_out}
        return {name: random.pop(name) for name in _OWN if name in random} | {"random": random}

    @staticmethod
    def from_plain(plain: dict[str, Any]) -> messages.State:
        entries = plain["random"] | {name: plain[name] for name in _OWN if name in plain}
        return {name: pickle.dumps(value) for name, value in entries.items()} | {
            messages.STORED: b"yes"
        }

    def __init__(self, job: Job, producer: Producer, status: memoryview, tries: Tries) -> None:
        super().__init__(job, producer, status, tries)
        self._dataset, self._has_hooks = job.dataset, holders.is_stateful(job.dataset)
        self._numbers: dict[str, Any] = {}
        self._unfound: messages.State | None = None
        self._random.search()
        self._random.changes()  # so that a generator is reported only once it is drawn from
        if self._has_hooks:  # which other datasets don't pay for
            self.answer = self._answer_with_state  # type: ignore[method-assign]

    def _answer_with_state(self, request: messages.Request) -> messages.Answer:
        kind, parcel, changes, replaced = super().answer(request)
        try:
            changes[_DATASET] = pickle.dumps(self._dataset.state_dict())
        except Exception as error:  # or an older state would be saved in its place
            kind, parcel, _ = self._producer.failure(error)
        return kind, parcel, changes, replaced

    def _answer_as_canary(self, request: messages.Request) -> messages.Answer:
        if self._unfound:
            self._make_generators(request)
        answer = super()._answer_as_canary(request)
        changes = answer[2]
        changes[messages.STORED] = b""
        if not self._has_hooks:
            if names := holders.changed_numbers(self._dataset, self._numbers):
                changes[_CHANGING] = pickle.dumps(names)
            self._numbers = holders.numbers_of(self._dataset)
            # A persistent worker keeps the epoch in which it was started.
            if "epoch" in self._numbers:
                changes[_EPOCH] = pickle.dumps(self._numbers["epoch"])
        return answer

    def _make_generators(self, request: messages.Request) -> None:
        """A dataset may make its generators on first use, so use it once and go back."""
        assert self._unfound is not None
        state, self._unfound = self._random.latest | self._unfound, None
        self._producer.remake(self._fetch, request)
        if not self._take_on(state):
            holders.warn_of_lost_generator()

    def _take_on(self, state: messages.State) -> bool:
        if _DATASET in state:
            self._dataset.load_state_dict(pickle.loads(state[_DATASET]))
        left_out = (*_OWN, *CANARIES, messages.STORED)
        is_whole = self._random.restore({n: v for n, v in state.items() if n not in left_out})
        self._random.changes()
        return is_whole

    def resume(self, resume: messages.Resume) -> messages.Ready:
        state = resume.state
        if _EPOCH in state and _CHANGING not in state:
            vars(self._dataset)["epoch"] = pickle.loads(state[_EPOCH])
        try:
            # A canary would move the dataset's own state on, and can't be set back to its time.
            if state.get(messages.STORED) or _DATASET in state:
                self._unfound = None if self._take_on(state) else state
                return messages.Ready(messages.RESUMED)
        except Exception as error:
            return messages.Ready(messages.GIVE_UP, f"The dataset could not load it: {error!r}")
        others = {n: v for n, v in state.items() if n not in (*_OWN, messages.STORED)}
        return super().resume(resume._replace(state=others))
