"""No fault at all: what a loader must get right before faults mean anything."""

from loaderproof.faults.steps import scenario

SCENARIOS = (
    scenario("data/two-epochs", "Two plain epochs", epochs=2),
    scenario(
        "data/persistent-after-break",
        "Persistent workers start a new epoch after a break",
        epochs=3,
        break_after=3,
        persistent=True,
    ),
    scenario("data/batches-kept", "The trainer keeps every batch", keep="all", batches=100),
    scenario(
        "data/views-kept",
        "The trainer keeps only NumPy views of its batches",
        keep="numpy-views",
        batches=60,
    ),
    scenario(
        "data/iterator-handed-over",
        "The thread that called iter() ends, and another iterates",
        consumer="handover",
    ),
)
