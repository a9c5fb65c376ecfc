"""Notes when each process of a trial was seen alive."""

from collections.abc import Callable

from loaderproof.linux.procfs import Stat
from loaderproof.model.history import Life

_MAX_LIVES = 128


class Lifetimes:
    def __init__(self) -> None:
        self._seen: dict[tuple[int, int], tuple[Stat, float, float]] = {}

    def note(self, living: list[Stat], now: float) -> None:
        for stat in living:
            earlier = self._seen.get(stat.identity)
            if earlier or len(self._seen) < _MAX_LIVES:
                self._seen[stat.identity] = (stat, earlier[1] if earlier else now, now)

    def lives(self, role_of: Callable[[Stat], str]) -> tuple[Life, ...]:
        """The trainer's comes first."""
        return tuple(
            Life(stat.pid, role_of(stat), stat.name, first, last)
            for stat, first, last in self._seen.values()
        )
