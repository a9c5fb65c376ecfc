"""Too little of something, and samples that can't be delivered."""

from loaderproof.faults.resources import (
    FillDescriptors,
    LengthenTmpdir,
    LowerLimit,
    RemoveTmpdir,
    ShrinkShm,
    StarveNextFork,
)
from loaderproof.faults.samples import RaiseError, Unpicklable
from loaderproof.faults.steps import after_batch, at, in_sample, scenario

_MIB = 1 << 20

SCENARIOS = (
    scenario(
        "resource/tiny-shm",
        "/dev/shm holds 1 MiB, and a batch is 2 MiB",
        at("start", ShrinkShm(_MIB)),
        sample_bytes=_MIB // 2,
    ),
    scenario(
        "resource/tiny-shm-custom-collate",
        "/dev/shm is too small for a batch that a custom collate built",
        at("start", ShrinkShm(_MIB)),
        sample_bytes=_MIB // 2,
        custom_collate=True,
    ),
    scenario(
        "resource/shared-memory-refused",
        "No shared memory over 1 MiB can be made, and a batch is 2 MiB",
        at("start", LowerLimit("RLIMIT_FSIZE", _MIB)),
        sample_bytes=_MIB // 2,
    ),
    scenario(
        "resource/few-descriptors",
        "300 batches are kept under a limit of 64 descriptors",
        at("start", LowerLimit("RLIMIT_NOFILE", 64)),
        keep="all",
        batches=300,
    ),
    scenario(
        "resource/no-descriptors",
        "The trainer uses up its descriptors in mid-epoch",
        after_batch(2, LowerLimit("RLIMIT_NOFILE", 128), FillDescriptors()),
        keep="all",
    ),
    scenario(
        "resource/fork-without-descriptors",
        "The first process that the loader forks has no descriptor left",
        at("start", StarveNextFork()),
    ),
    scenario("resource/tmpdir-gone", "TMPDIR has been removed", at("ready", RemoveTmpdir())),
    scenario(
        "resource/tmpdir-gone-forkserver",
        "TMPDIR is removed once the fork server runs",
        at("start", RemoveTmpdir()),
        start_method="forkserver",
    ),
    scenario(
        "resource/tmpdir-long",
        "TMPDIR is too long for a socket's address",
        at("ready", LengthenTmpdir()),
    ),
    scenario(
        "resource/unpicklable-sample",
        "A sample can't be pickled",
        in_sample(41, Unpicklable(), always=True),
        recoverable=False,
    ),
    scenario(
        "resource/sample-raises",
        "A sample raises an exception",
        in_sample(41, RaiseError(), always=True),
        recoverable=False,
    ),
)
