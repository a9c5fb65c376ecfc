"""Draws sketches with Hypothesis."""

from collections.abc import Iterator, Sequence

from hypothesis import strategies as st

from loaderproof.faults import RECIPES, Recipe
from loaderproof.model.workload import HABITS, HabitName, StartMethod, Workload, workload_of
from loaderproof.search.drawing import endless, mostly
from loaderproof.search.sketch import Place, PlacedFault, Sketch

_MAX_FAULTS = 4


# An error ends the run before most faults, and a dropped event loop takes many seconds to show.
_SELDOM = {"odd-error": 3, "inherited-event-loop": 1}
_HABIT = st.sampled_from([habit for habit in HABITS for _ in range(_SELDOM.get(habit, 8))])

_WORKLOADS = st.builds(
    workload_of,
    workers=mostly(2, 3, 1, 3),
    epochs=mostly(1, 2, 2),
    batches=st.just(10),
    persistent=mostly(False, 2, True),
    prefetch=mostly(None, 3, 1, 4),
    sharing=mostly("file_descriptor", 5, "file_system"),
    # Each of their workers, or their server, imports torch: that takes as long as thirty trials.
    start_method=mostly("fork", 198, "forkserver", "spawn"),
    iterable=mostly(False, 2, True),
    payload=mostly("tensor", 4, "bytes", "bytes", "many-tensors"),
    sample_bytes=mostly(32 * 1024, 2, 400, 128 * 1024),
    random=st.booleans(),
    custom_collate=mostly(False, 3, True),
    workers_ignore_term=mostly(False, 9, True),
    consumer=mostly("main", 8, "thread", "handover"),
    keep=mostly("recent", 4, "epoch", "all", "numpy-views"),
    break_after=mostly(None, 4, 1, 5),
    exit_with_iterator=mostly(False, 2, True),
    catches_interrupt=st.booleans(),
)


def _place(draw: st.DrawFn, workload: Workload) -> Place:
    first_epoch = workload.trainer.break_after or workload.dataset.batches
    point = draw(mostly("sample", 4, *["step"] * 4, "init", "init", "fork", "teardown"))
    if point == "step":
        steps = first_epoch + (workload.trainer.epochs - 1) * workload.dataset.batches
        return Place(point, draw(st.integers(1, steps)))
    if point == "sample":
        batches = (
            workload.dataset.batches
            if workload.trainer.epochs > 1
            else min(first_epoch + 1, workload.dataset.batches)
        )
        return Place(point, draw(st.integers(0, batches * workload.settings.batch_size - 1)))
    if point == "teardown" and workload.trainer.break_after:
        return Place(point)
    if point == "fork":
        return Place(point)
    return Place("init", visit=draw(st.integers(1, workload.settings.workers)))


def _place_in_recovery(draw: st.DrawFn, workload: Workload, earlier: list[PlacedFault]) -> Place:
    """In the replacement's start, in the work that it redoes, or in what it replays."""
    last, deaths = earlier[-1].place, sum(fault.recipe.effect == "death" for fault in earlier)
    places = [Place("init", visit=workload.settings.workers + deaths)]
    if last.point == "sample" and last.index is not None:
        replayed = draw(st.integers(0, last.index))
        places += [
            Place("sample", last.index, last.visit + 1),
            Place("sample", replayed, 2),
        ]
    elif last.point == "step" and last.index is not None:
        places.append(Place("step", last.index + 1))
    return draw(st.sampled_from(places))


@st.composite
def sketches(
    draw: st.DrawFn,
    methods: Sequence[StartMethod],
    habits: Sequence[HabitName],
    recipes: Sequence[Recipe],
) -> Sketch:
    drawn = {*habits, *(draw(_HABIT) for _ in range(draw(mostly(0, 3, 1, 1, 2, 3))))}
    workload = draw(_WORKLOADS).changed(habits=tuple(sorted(drawn)))
    if methods:
        workload = workload.changed(start_method=draw(st.sampled_from(methods)))
    faults: list[PlacedFault] = []
    for _ in range(draw(st.sampled_from([1, 2, 2, 3, 3, _MAX_FAULTS]))):
        follows_death = bool(faults) and faults[-1].recipe.effect == "death"
        if follows_death and draw(mostly(True, 2, False)):
            place = _place_in_recovery(draw, workload, faults)
        else:
            place = _place(draw, workload)
        fitting = [r for r in recipes if place.point in r.points for _ in range(r.weight)]
        faults.append(PlacedFault(draw(st.sampled_from(fitting)), place))
    return Sketch(workload, tuple(faults), draw(st.integers(0, 1)))


def generate(
    seed: int,
    methods: Sequence[StartMethod] = (),
    habits: Sequence[HabitName] = (),
    users_recipes: Sequence[Recipe] = (),
) -> Iterator[Sketch]:
    return endless(sketches(methods, habits, [*RECIPES, *users_recipes]), seed)
