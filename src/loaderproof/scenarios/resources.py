"""Too little of something, and samples that can't be delivered."""

from loaderproof.scenarios.vocabulary import (
    REMOVE_TMPDIR,
    after_batch,
    at,
    in_sample,
    limit,
    scenario,
    shrink_shm,
    trainer_does,
    worker_does,
)

_MIB = 1 << 20

SCENARIOS = (
    scenario(
        "resource/tiny-shm",
        "/dev/shm holds 1 MiB, and a batch is 2 MiB",
        at("start", shrink_shm(_MIB)),
        sample_bytes=_MIB // 2,
    ),
    scenario(
        "resource/tiny-shm-custom-collate",
        "/dev/shm is too small for a batch that a custom collate built",
        at("start", shrink_shm(_MIB)),
        sample_bytes=_MIB // 2,
        custom_collate=True,
    ),
    scenario(
        "resource/shared-memory-refused",
        "No shared memory over 1 MiB can be made, and a batch is 2 MiB",
        at("start", limit("FSIZE", _MIB)),
        sample_bytes=_MIB // 2,
    ),
    scenario(
        "resource/few-descriptors",
        "300 batches are kept under a limit of 64 descriptors",
        at("start", limit("NOFILE", 64)),
        keep="all",
        batches=300,
    ),
    scenario(
        "resource/no-descriptors",
        "The trainer uses up its descriptors in mid-epoch",
        after_batch(2, limit("NOFILE", 128), trainer_does("fill-descriptors")),
        keep="all",
    ),
    scenario(
        "resource/fork-without-descriptors",
        "The first process that the loader forks has no descriptor left",
        at("start", trainer_does("starve-next-fork")),
    ),
    scenario("resource/tmpdir-gone", "TMPDIR has been removed", at("ready", REMOVE_TMPDIR)),
    scenario(
        "resource/tmpdir-gone-forkserver",
        "TMPDIR is removed once the fork server runs",
        at("start", REMOVE_TMPDIR),
        start_method="forkserver",
    ),
    scenario(
        "resource/tmpdir-long",
        "TMPDIR is too long for a socket's address",
        at("ready", trainer_does("lengthen-tmpdir")),
    ),
    scenario(
        "resource/unpicklable-sample",
        "A sample can't be pickled",
        in_sample(41, worker_does("unpicklable"), always=True),
        recoverable=False,
    ),
    scenario(
        "resource/sample-raises",
        "A sample raises an exception",
        in_sample(41, worker_does("raise"), always=True),
        recoverable=False,
    ),
)
