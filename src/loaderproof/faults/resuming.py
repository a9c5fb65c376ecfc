"""The loader is replaced by a new one that is given its ``state_dict``, as after a restart."""

import importlib
import pickle
from collections.abc import Callable, Iterator
from typing import Any

from loaderproof.model.action import Inside, InsideAction
from loaderproof.model.events import Absent, Event, Fault

_resumes_due: list[bool] = []


class Resume(InsideAction):
    """It needs the trainer to iterate over a ``Resuming``."""

    def perform(self, inside: Inside) -> None:
        _resumes_due.append(True)


class Resuming:
    def __init__(self, build: Callable[[], Any], tell: Callable[[Event], object]) -> None:
        self.build, self.tell, self.loader = build, tell, build()
        if not hasattr(self.loader, "state_dict"):
            tell(Absent("it has no state_dict"))

    def __iter__(self) -> Iterator[Any]:
        batches = iter(self.loader)
        while (batch := next(batches, None)) is not None:
            yield batch
            if _resumes_due and hasattr(self.loader, "state_dict"):
                _resumes_due.clear()
                self.tell(Fault("the loader's state is saved, and a new loader is given it"))
                saved = pickle.dumps(self.loader.state_dict())
                # The trainer's own generators are the caller's to restore.
                torch, numpy, plain = map(
                    importlib.import_module, ("torch", "numpy.random", "random")
                )
                states = torch.get_rng_state(), numpy.get_state(), plain.getstate()
                del batches, self.loader
                self.loader = self.build()
                self.loader.load_state_dict(pickle.loads(saved))
                torch.set_rng_state(states[0])
                numpy.set_state(states[1])
                plain.setstate(states[2])
                batches = iter(self.loader)
