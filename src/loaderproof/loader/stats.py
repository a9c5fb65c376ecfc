"""A loader's counters."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from loaderproof.linux import counters

log = logging.getLogger("loaderproof")
_ATTRIBUTE = "_loaderproof_stats"

Replacement = tuple[Any, Any, str]  # the bad index, its substitute, and what was wrong


@dataclasses.dataclass
class Stats:
    """Totals over all of a loader's epochs."""

    respawns: int = 0
    wait_seconds: float = 0.0
    replaced_samples: list[tuple[Any, Any]] = dataclasses.field(default_factory=list)
    retries: int = 0
    # By repr, since an index need not be hashable.
    _bad: set[str] = dataclasses.field(default_factory=set, init=False, repr=False)
    # A lock that a dead worker held stays held in later epochs, which have iterators of their own.
    _last_death: str = dataclasses.field(default="", init=False, repr=False, compare=False)
    _said: tuple[str, ...] = dataclasses.field(default=(), init=False, repr=False, compare=False)
    _longest_stall: float = dataclasses.field(default=0, init=False, repr=False, compare=False)


def count_wait(stats: Stats, seconds: float) -> None:
    stats.wait_seconds += seconds
    counters.own()[counters.WAIT_SECONDS] += seconds


def count_respawn(stats: Stats) -> None:
    stats.respawns += 1
    counters.own()[counters.RESPAWNS] += 1


def record_notice(stats: Stats, who: str, text: str, is_retry: bool, is_for_all: bool) -> None:
    if is_for_all:
        if text in stats._said:
            return
        stats._said += (text,)
    stats.retries += is_retry
    counters.own()[counters.RETRIES] += is_retry
    log.warning("%s %s", who, text)


def stats_of(loader: object) -> Stats:
    attributes: dict[str, Stats] = vars(loader)
    return attributes.get(_ATTRIBUTE) or attributes.setdefault(_ATTRIBUTE, Stats())


class StatsAttribute:
    """Not a property, so that a subclass can still set a ``stats`` of its own."""

    def __get__(self, loader: object, kind: type | None = None) -> Stats:
        return Stats() if loader is None else stats_of(loader)


def record_replacements(stats: Stats, replacements: Sequence[Replacement], cap: int) -> None:
    """Record all of one batch's, or raise and record none."""
    new = {repr(bad): (other, why) for bad, other, why in replacements}
    new = {bad: rest for bad, rest in new.items() if bad not in stats._bad}
    if len(stats._bad) + len(new) > cap:
        bad, (_, why) = new.popitem()
        raise RuntimeError(
            f"More samples are bad than replace_bad_samples={cap} allows. The last, at index "
            f"{bad}, {why}."
        )
    for bad, (other, why) in new.items():
        log.warning("The sample at index %s %s. Using index %r in its place.", bad, why, other)
    stats._bad.update(new)
    stats.replaced_samples += [(bad, other) for bad, other, _ in replacements]
