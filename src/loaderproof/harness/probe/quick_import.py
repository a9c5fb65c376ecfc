"""Spares a trial's spawned workers and fork servers the garbage collections of ``import torch``.

Those are a fifth of the import's time. The collector is off from the first import of the probe
until the dataset's module has been imported, and nothing else about the start changes.
"""

import gc
import os

_VARIABLE = "LOADERPROOF_QUICK_IMPORT"


def ask_of_children() -> None:
    os.environ[_VARIABLE] = "1"


def begin() -> None:
    if _VARIABLE in os.environ:
        gc.disable()


def end() -> None:
    if _VARIABLE in os.environ:
        gc.freeze()
        gc.enable()
