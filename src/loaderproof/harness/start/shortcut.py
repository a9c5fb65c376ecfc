"""Lets a warm trainer exit without taking torch apart, which would be half of its trial.

What the zygote had loaded is left standing. All that came after the fork, the subject above all,
goes through a real shutdown. Scenarios about exit races run cold, and skip nothing.
"""

import ctypes
import gc
import sys
import threading
import weakref

from loaderproof.harness import probe
from loaderproof.linux.libc import libc

_ALWAYS_FINALISED = ("__main__", "builtins", "loaderproof", "sys")


class Shortcut:
    """Made in the zygote, after its imports."""

    def __init__(self) -> None:
        self._finalisers = [item for item in gc.get_objects() if type(item) is weakref.finalize]
        self._modules = {
            name: module
            for name, module in sys.modules.items()
            if name.partition(".")[0] not in _ALWAYS_FINALISED
        }

    def take(self) -> None:
        """Called in the trainer, before the subject is imported."""
        for finaliser in self._finalisers:
            finaliser.atexit = False
        probe.last_hooks.append(self._spare_modules)
        if hasattr(libc, "on_exit"):  # C's handlers run newest first, so the subject's still do
            libc.on_exit(libc._exit, None)

    def _spare_modules(self) -> None:
        """Python takes apart only those that are in ``sys.modules``."""
        if threading.active_count() == 1:  # another thread could still import one
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._modules))
            for name in self._modules:
                sys.modules.pop(name, None)
