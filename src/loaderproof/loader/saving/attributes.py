"""Sets a dataset's own attributes back, as the nearest thing to a worker's fresh copy of it."""

from collections.abc import Iterator
from typing import Any

from loaderproof.loader.worker.holders import CONTAINERS

_MISSING = object()


def _ids_in(container: Any) -> list[int]:
    """Comparing the items themselves could run any code."""
    return list(map(id, container.values() if type(container) is dict else container))


class Attributes:
    """What each is bound to at first, and what the plain containers among them hold."""

    def __init__(self, holder: object) -> None:
        self.live: dict[str, Any] = getattr(holder, "__dict__", {})
        self._bound = dict(self.live)
        self._contents = {n: v.copy() for n, v in self.live.items() if type(v) in CONTAINERS}

    def restore(self) -> None:
        for name in self.live.keys() - self._bound.keys():
            del self.live[name]
        self.live.update(self._bound)
        for name, content in self._contents.items():
            if _ids_in(container := self._bound[name]) != _ids_in(content):
                container.clear()
                (container.update if type(content) in (dict, set) else container.extend)(content)

    def untouched_in(self, bound: dict[str, Any]) -> dict[str, Any]:
        return {n: value for n, value in self._bound.items() if bound.get(n, _MISSING) is value}

    def keep_trainers_changes(self, later: dict[str, Any]) -> None:
        """After a replay. What that left alone, but ``later`` has changed, the trainer changed."""
        for name, value in later.items():
            if self.live.get(name, _MISSING) is self._bound.get(name, _MISSING):
                self.live[name] = value

    def refilled(self) -> set[str]:
        """The containers that have gained or lost something."""
        return {
            name
            for name, content in self._contents.items()
            if sorted(_ids_in(self._bound[name])) != sorted(_ids_in(content))
        }

    def holds_an_iterator(self) -> bool:
        """One that was there at first, and which nothing can set back."""
        return any(issubclass(type(v), Iterator) for v in self.untouched_in(self.live).values())
