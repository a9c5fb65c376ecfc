"""``loaderproof.StatefulDataLoader``."""

import inspect
from collections.abc import Callable
from typing import Any

from loaderproof.loader import hardening
from loaderproof.loader.api import DataLoader
from loaderproof.loader.compat import T_co


class StatefulDataLoader(DataLoader[T_co]):
    """A ``loaderproof.DataLoader`` that can be saved after any batch, and resumed exactly.

    It has the interface of torchdata's loader of that name, and calls ``state_dict`` and
    ``load_state_dict`` on the datasets, samplers and iterators that have them. The caller saves and
    restores the global generators of its own process.

    Args:
        snapshot_every_n_steps: accepted for torchdata's sake, and ignored. A stream whose
            ``state_dict`` is slow is asked for it less often anyway.
    """

    def __init__(self, *args: Any, snapshot_every_n_steps: int | None = 1, **kwargs: Any) -> None:
        self.snapshot_every_n_steps = snapshot_every_n_steps
        super().__init__(*args, **kwargs)

    def _make_iterator(self, stock: Callable[[], Any]) -> Any:
        if hardening.obstacle(self):
            return super()._make_iterator(stock)
        return hardening.keeper_of(self, drop_in=False).iterator(self, self._options())

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that the latest iterator gave, as plain data."""
        return hardening.keeper_of(self, drop_in=False).save(self)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Have the next iterator carry on from there. A state that doesn't fit is a ValueError."""
        hardening.keeper_of(self, drop_in=False).load(self, state_dict)


def _name_the_arguments() -> None:
    """Lightning rebuilds a loader from the signature, and ``help`` shows it."""
    inherited = inspect.signature(DataLoader.__init__)
    own = inspect.signature(StatefulDataLoader.__init__).parameters["snapshot_every_n_steps"]
    signature = inherited.replace(parameters=[*inherited.parameters.values(), own])
    vars(StatefulDataLoader.__init__)["__signature__"] = signature


_name_the_arguments()
