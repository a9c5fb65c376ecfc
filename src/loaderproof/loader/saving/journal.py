"""What it takes to replay a stream that runs in the trainer, and to know that it is the same."""

import array

from loaderproof.loader.saving.surroundings import Frozen

RAISED, UNKNOWN = 0, 1  # in place of a checksum

_MAX_BYTES = 64 << 20


class Journal:
    """A checksum of each step from ``first`` on, and the generators that the step drew from.

    The trainer draws from the global ones too, between the steps. A state is kept only if it is not
    as the stream left it. Beyond a limit the oldest go, and a replay of their steps will differ.
    """

    def __init__(self, first: int) -> None:
        self.first = first
        self.checksums = array.array("Q")
        self.found: dict[int, Frozen] = {}  # by step
        self._left: Frozen = {}
        self._bytes = 0

    def note_draws(self, step: int, before: Frozen, changed: Frozen) -> None:
        drawn = {name: state for name, state in changed.items() if before.get(name, state) != state}
        found = {name: before[name] for name in drawn if before[name] != self._left.get(name)}
        self._left |= drawn
        if found:
            self.found[step] = found
            self._bytes += sum(map(len, found.values()))
        while self._bytes > _MAX_BYTES:
            self._bytes -= sum(map(len, self.found.pop(next(iter(self.found))).values()))
