"""Names, when a process under ``run`` exits, the loaders in it that were not hardened."""

import atexit
import multiprocessing
import os
import sys

from loaderproof.loader import hardening

# They have engines of their own, which never pass through torch's DataLoader.
_OTHER_LOADERS = (
    "torchdata.nodes",
    "torchdata.dataloader2",
    "nvidia.dali",
    "ffcv.loader",
    "ray.data",
    "spdl.pipeline",
    "grain",
)


def report_at_exit() -> None:
    atexit.register(_report, os.getpid())


def _report(owner: int) -> None:
    imported = [f"{name} (it was imported)" for name in _OTHER_LOADERS if name in sys.modules]
    found = [*hardening.left_unhardened, *imported]
    if found and os.getpid() == owner and not multiprocessing.parent_process() and sys.stderr:
        print(f"loaderproof did not harden: {'; '.join(found)}.", file=sys.stderr)
