"""A loader with a ``state_dict`` is replaced by a new one that is given its state."""

from loaderproof.faults.resuming import Resume
from loaderproof.faults.signals import kill
from loaderproof.faults.steps import after_batch, in_sample, scenario

SCENARIOS = (
    scenario("resume/in-order", "It resumes in mid-epoch", after_batch(5, Resume()), epochs=2),
    scenario(
        "resume/last-batch",
        "It resumes after an epoch's last batch, and again one batch later",
        after_batch(24, Resume()),
        after_batch(25, Resume()),
        epochs=2,
    ),
    scenario(
        "resume/stream",
        "A stream with no state of its own resumes",
        after_batch(5, Resume()),
        iterable=True,
    ),
    scenario(
        "resume/random",
        "It resumes with shuffling and random samples, and another epoch follows",
        after_batch(5, Resume()),
        epochs=2,
        random=True,
    ),
    scenario(
        "resume/later-epoch-persistent",
        "Persistent workers, whose dataset holds a generator, resume in the second epoch",
        after_batch(29, Resume()),
        habits=("own-generator",),
        epochs=3,
        persistent=True,
        random=True,
    ),
    scenario(
        "resume/after-a-death",
        "A worker is killed, and the loader resumes soon after",
        in_sample(41, kill("self")),
        after_batch(12, Resume()),
        iterable=True,
        random=True,
    ),
)
