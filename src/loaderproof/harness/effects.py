"""What a dataset's habits leave on disk, and how to tell afterwards that work was cut short.

A habit keeps its files in one folder, and names each after its purpose and the process that made
it. So anybody can inspect the folder once those processes have gone. Standalone scripts carry this
source, which may therefore use only the standard library.
"""

import os
import pathlib
from collections.abc import Callable

FOLDER = "effects"  # in the trial's sandbox
CACHE_BYTES = 2048


def own_file(folder: str, purpose: str, name: object) -> pathlib.Path:
    return pathlib.Path(folder, f"{purpose}.{os.getpid()}.{name}")


def damage_in(folder: str, is_alive: Callable[[int], bool]) -> list[tuple[str, int, str]]:
    """For each item, its kind, the process that left it, and a description."""
    found = []
    for path in sorted(pathlib.Path(folder).glob("*.*.*")):
        purpose, owner, name = path.name.split(".", 2)
        if is_alive(int(owner)):
            continue  # it may yet finish
        if purpose == "cache" and (size := path.stat().st_size) != CACHE_BYTES:
            kind, text = "torn file", f"sample {name}'s cache has {size} of {CACHE_BYTES} bytes"
        elif purpose == "holder":
            kind, text = "held lock", f"the lock that sample {name} took was never released"
        elif purpose == "temp":
            kind, text = "skipped clean-up", f"the 'finally' of {name} never removed its file"
        elif purpose == "command" and is_alive(int(name)):
            kind, text = "child", f"the dataset's command, process {name}, was never ended"
        elif purpose == "survivor":
            kind, text = "child", f"the dataset's helper, process {name}, outlived its SIGTERM"
        else:
            continue
        found.append((kind, int(owner), text))
    return found
