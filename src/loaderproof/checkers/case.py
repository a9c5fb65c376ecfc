"""What a checker is given."""

import dataclasses
from collections.abc import Sequence

from loaderproof.model.history import History
from loaderproof.model.schedule import Scenario


@dataclasses.dataclass(frozen=True)
class Terms:
    """What a kind of subject is held to."""

    may_raise: bool = True  # after a fault, as a clean error
    # It is a whole program, so only its own fault-free runs say what it should do, print and leave.
    has_own_loop: bool = False
    is_restarted: bool = False  # after each fault, so what it trains on is all that counts
    keeps_order: bool = True  # unshuffled, its samples come by index
    keeps_draws: bool = True  # a fault leaves what they draw from the global generators as it was


@dataclasses.dataclass(frozen=True)
class Case:
    scenario: Scenario
    history: History
    controls: Sequence[History] = ()  # fault-free runs with the same seed
    terms: Terms = Terms()

    @property
    def usual(self) -> Sequence[History]:
        """The runs whose output, delays and leftovers are not held against this one."""
        return self.controls if self.terms.has_own_loop else ()
