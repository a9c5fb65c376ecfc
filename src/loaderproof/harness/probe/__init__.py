"""The code that runs inside a trial: it drives the subject, and tells the keeper what it sees.

Importing this package registers the trial's last atexit hook, so it must come before torch.
"""

import atexit
import importlib
import runpy
import sys
from collections.abc import Callable

from loaderproof.harness.probe import quick_import
from loaderproof.harness.spec import ProbeSpec

quick_import.begin()

last_hooks: list[Callable[[], None]] = []


@atexit.register
def _run_last_hooks() -> None:
    for hook in reversed(last_hooks):
        hook()


def run(spec: ProbeSpec) -> None:
    if script := spec.trial.script:
        sys.argv = [script.path, *script.arguments]
        runpy.run_path(script.path, run_name="__main__")
    else:
        importlib.import_module("loaderproof.harness.probe.program").main(spec)
