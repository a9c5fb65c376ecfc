"""What the loader aims for. Each target is a ratio within one run."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from bench import plan
from bench.plan import LIMIT, OURS, TORCH
from bench.results import Results

_SPEED_UPS = {"images": 6, "tokens": 10, "tiny": 10}
_SHARES_OF_THE_LIMIT = {
    "waiting/latency": 0.7,
    "waiting/stragglers": 0.8,
    "speed/images": 0.8,
    "speed/tokens": 0.6,
    "speed/tiny": 0.4,
    "speed/jpeg": 0.9,
}
_FLAT = 1.1  # what counts as "no growth"


class Target(NamedTuple):
    what: str
    measured: float | None  # None if its readings were not taken
    at_least: float | None = None
    at_most: float | None = None

    @property
    def is_met(self) -> bool:
        assert self.measured is not None
        if self.at_least is not None:
            return self.measured >= self.at_least
        return self.at_most is not None and self.measured <= self.at_most


def _extreme(pick: Callable[[list[float]], float], values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return pick(known) if len(known) == len(values) else None


def _all(results: Results) -> Iterator[Target]:
    def beside(case: str, figure: str, base: str = TORCH) -> float | None:
        return results.ratio(f"{case}/{OURS}", f"{case}/{base}", figure)

    for name, least in _SPEED_UPS.items():
        yield Target(f"{name}: speed / torch's", beside(f"speed/{name}", "batches/s"), least)
    for case, least in _SHARES_OF_THE_LIMIT.items():
        name = case.partition("/")[2]
        yield Target(f"{name}: speed / the limit", beside(case, "batches/s", LIMIT), least)
    for name in ("tokens", "tiny"):
        alone = beside(f"speed/{name}", "batches/s", "num_workers=0")
        yield Target(f"{name}: speed / that with no workers", alone, 1)
    peers = [beside("remote/jpeg", "batches/s", peer) for peer in plan.REMOTE_PEERS]
    yield Target("JPEGs over HTTP: speed / the best peer's", _extreme(min, peers), 1)
    others = [f"others/{name}" for name in plan.OTHERS]
    speeds = [beside(case, "batches/s") for case in others]
    yield Target("the slowest other workload: speed / torch's", _extreme(min, speeds), 1)
    cases = [*(f"speed/{name}" for name in plan.HEADLINES), *others]
    memory = _extreme(max, [beside(case, "peak PSS MB") for case in cases])
    yield Target("the worst workload: peak PSS / torch's", memory, at_most=1.1)

    row = f"growth/varied/{OURS}"
    for name in ("PSS MB", "descriptors", "maps"):
        growth = results.ratio(row, row, f"{name}, long run", f"{name}, short run")
        yield Target(
            f"{name.removesuffix(' MB')}: ten times as long / short", growth, at_most=_FLAT
        )
    yield Target(
        "kept batches: PSS / their size", results.median(row, "PSS per MB kept"), None, 1.25
    )

    for size in plan.BALLAST_GB:
        first = [beside(f"start/{size} GB", f"{which}first batch ms") for which in ("", "later ")]
        yield Target(f"first batch, {size} GB held: / torch's", _extreme(max, first), at_most=1.2)
    epoch = [beside("start/0 GB", f"{which}epoch ms") for which in ("", "later ")]
    yield Target("epoch of ten batches: / torch's", _extreme(max, epoch), at_most=1)

    kills = [f"kill/{name}, batch {batch}/{OURS}" for name, batch in plan.KILLS]
    stall = _extreme(max, [results.median(row, "starts beyond the lost work") for row in kills])
    yield Target("stall beyond the lost work / a worker's start", stall, at_most=5)
    cpu = results.ratio(f"workers/32/{OURS}", f"workers/2/{OURS}", "trainer CPU ms/batch")
    yield Target("trainer's CPU for a batch: 32 workers / 2", cpu, at_most=_FLAT)
    yield Target(
        "trial: cold / warm", results.median(f"harness/one kill/{OURS}", "cold / warm"), 10
    )
    for case in plan.MONITORED:
        lost = results.median(f"monitor/{case}/{OURS}", "% of the loop's time lost")
        yield Target(f"monitor, {case}: % of a loop's time lost", lost, at_most=1)
        later = results.median(f"monitor/{case}/{OURS}", "the same, once it has started")
        yield Target(f"monitor, {case}: % of a core, once started", later, at_most=1)
    yield Target("training with pin_memory: speed / torch's", beside("gpu/images", "steps/s"), 1)


def measured(results: Results) -> list[Target]:
    return [target for target in _all(results) if target.measured is not None]
