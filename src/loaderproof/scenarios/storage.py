"""Storage that fails: under a loader whose dataset reads files, or under a program's ``--data``."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from loaderproof.faults.connections import CutResponse
from loaderproof.faults.steps import at, in_sample, scenario
from loaderproof.faults.storage import (
    EndEarly,
    FailOpen,
    FailRead,
    FillDisk,
    HangRead,
    ShortRead,
    SlowRead,
    StaleHandle,
)
from loaderproof.faults.trapping import BURST, FOR_GOOD, DataFault
from loaderproof.model.schedule import Scenario
from loaderproof.model.sources import is_server, label_of

_FAULTS: dict[str, tuple[str, DataFault]] = {
    "read-error-once": ("A read gives EIO", FailRead()),
    "read-error-burst": ("Three reads of a file in a row give EIO", FailRead(BURST)),
    "read-error-for-good": ("Every read of a file gives EIO", FailRead(FOR_GOOD)),
    "stale-handle": ("Reads give ESTALE until the file is opened again", StaleHandle()),
    "open-error": ("Opening a file gives EIO", FailOpen()),
    "open-stale-burst": (
        "Three opens of a file in a row give ESTALE",
        FailOpen(BURST, error="ESTALE"),
    ),
    "file-missing": ("A file is missing for a moment", FailOpen(error="ENOENT")),
    "file-gone": ("A file is missing for good", FailOpen(FOR_GOOD, error="ENOENT")),
    "short-reads": ("Reads of a file give fewer bytes than were asked for", ShortRead(FOR_GOOD)),
    "early-end": ("A file ends early, until it is opened again", EndEarly()),
    "early-end-for-good": ("A file ends early, however often it is opened", EndEarly(FOR_GOOD)),
    "slow-read": ("A read takes 2 s", SlowRead()),
    "read-hangs": ("A read never returns", HangRead()),
    "disk-full": ("Writes give ENOSPC", FillDisk(FOR_GOOD)),
    "http-reset": ("A connection is reset in mid-body", CutResponse()),
    "http-reset-burst": ("Three responses in a row are reset in mid-body", CutResponse(BURST)),
    "http-reset-for-good": ("Every response is reset in mid-body", CutResponse(FOR_GOOD)),
    "http-early-end": ("The server closes a connection in mid-body", CutResponse(how="close")),
    "http-stall": ("A response stalls in mid-body", CutResponse(how="stall")),
}
_PLACE = "part-09"  # the file of the habit's that holds sample 41


def _for_loader(name: str, remark: str = "", **workload: Any) -> Scenario:
    summary, fault = _FAULTS[name]
    if not isinstance(fault, FillDisk | CutResponse):
        fault = dataclasses.replace(fault, path=_PLACE)
    return scenario(
        f"storage/{name}",
        summary + remark,
        in_sample(41, fault),
        # The dataset raises for all others, and a loader need not try a sample again.
        recoverable=isinstance(fault, ShortRead | SlowRead),
        **{"habits": (fault.habit,), "random": True, **workload},
    )


SCENARIOS = (
    _for_loader("read-error-once"),
    _for_loader("read-error-burst", ", in a stream", iterable=True),
    _for_loader("read-error-for-good"),
    _for_loader("stale-handle", ", in the first of two epochs", persistent=True, epochs=2),
    _for_loader("file-missing"),
    _for_loader("short-reads"),
    _for_loader("early-end", ", in a stream", iterable=True),
    _for_loader("slow-read"),
    _for_loader("read-hangs", ", and the loader has a timeout", timeout=3),
    _for_loader("disk-full", ", where the dataset has a cache"),
    _for_loader("http-reset"),
    _for_loader("http-stall", ", until the dataset's own time-out"),
)
# The program's adapter moves each to a place that a sound run has used.
FOR_COMMANDS = tuple(
    scenario(f"storage/{name}", summary, at("launch", fault), kind="command", cold=True)
    for name, (summary, fault) in _FAULTS.items()
)


def for_sources(listed: Scenario, sources: Sequence[str]) -> Iterator[Scenario]:
    """A command's storage scenario for each source that it suits; any other as it is."""
    fault = next(iter(listed.schedule.actions), None)
    if listed.kind != "command" or not isinstance(fault, DataFault):
        yield listed
        return
    suited = [each for each in sources if is_server(each) == isinstance(fault, CutResponse)]
    for source in suited:
        steps = (at("launch", dataclasses.replace(fault, path=source)),)
        yield dataclasses.replace(
            listed,
            name=f"{listed.name}@{label_of(source)}" if suited[1:] else listed.name,
            schedule=dataclasses.replace(listed.schedule, steps=steps),
        )
