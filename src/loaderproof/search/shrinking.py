"""Makes a failing sketch as small as it can be.

Hypothesis's own shrinker takes hundreds of runs and gives up on a flaky one. A trial that hangs
takes ten seconds, and many failures are races.
"""

import dataclasses
from collections.abc import Callable, Iterator

from loaderproof.faults.signals import KILL_SELF
from loaderproof.model.workload import Workload
from loaderproof.search.sketch import PlacedFault, Sketch

_MAX_RERUNS = 6


def _with(sketch: Sketch, **fields: object) -> Sketch:
    return dataclasses.replace(sketch, workload=sketch.workload.changed(**fields))


def _plainer(fault: PlacedFault) -> Iterator[PlacedFault]:
    if fault.place.visit > 1:
        yield PlacedFault(fault.recipe, dataclasses.replace(fault.place, visit=1))
    is_other_death = fault.recipe.effect == "death" and fault.recipe != KILL_SELF
    if is_other_death and fault.place.point in KILL_SELF.points:
        yield PlacedFault(KILL_SELF, fault.place)


def _smaller(sketch: Sketch) -> Iterator[Sketch]:
    """The boldest first, since it is the trials that fail which are slow."""
    faults = sketch.faults
    unusual = {name: Workload().fields[name] for name in sketch.workload.unusual}  # made plain
    fewer = [(), *((fault,) for fault in faults)]
    fewer += [faults[:n] + faults[n + 1 :] for n in range(len(faults))]
    for subset in fewer:
        if len(subset) < len(faults):
            yield dataclasses.replace(sketch, faults=subset)
    if unusual:
        yield _with(sketch, **unusual)
    if len(unusual) > 2:  # most failures need just one unusual thing
        for needed in unusual:
            yield _with(sketch, **{name: unusual[name] for name in unusual if name != needed})
    for name, value in unusual.items():
        yield _with(sketch, **{name: value})
    habits = sketch.workload.dataset.habits
    for habit in habits if len(habits) > 1 else ():
        yield _with(sketch, habits=tuple(other for other in habits if other != habit))
    for position, fault in enumerate(faults):
        for plainer in _plainer(fault):
            yield dataclasses.replace(
                sketch, faults=(*faults[:position], plainer, *faults[position + 1 :])
            )


def shrink(sketch: Sketch, shows: Callable[[Sketch], bool]) -> Sketch:
    """``shows`` runs one trial. The rarer the failure, the more chances a candidate gets."""
    misses = next((n for n in range(_MAX_RERUNS) if shows(sketch)), None)
    if misses is None:
        return sketch
    chances, refuted = 1 + 2 * misses, set()
    while True:
        for candidate in _smaller(sketch):
            # Losing a fault matters most, so those candidates get a chance more.
            tries = chances + (len(candidate.faults) < len(sketch.faults))
            if candidate not in refuted and any(shows(candidate) for _ in range(tries)):
                sketch = candidate
                break
            refuted.add(candidate)
        else:
            return sketch
