"""A hardened DataLoader, a resource monitor, and the fault suite that judges them.

The names in ``__all__``, ``loaderproof.faults`` and ``loaderproof.lightning`` are the public Python
API; all else is private. They load on first use, so that importing the package neither imports
torch nor patches anything.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loaderproof.loader.api import DataLoader
    from loaderproof.loader.install import install, uninstall
    from loaderproof.loader.stateful import StatefulDataLoader
    from loaderproof.monitor.api import Monitor

__all__ = ["DataLoader", "Monitor", "StatefulDataLoader", "install", "uninstall"]
__version__ = "0.1.0"

_HOMES = {
    "DataLoader": "loaderproof.loader.api",
    "Monitor": "loaderproof.monitor.api",
    "StatefulDataLoader": "loaderproof.loader.stateful",
    "install": "loaderproof.loader.install",
    "uninstall": "loaderproof.loader.install",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'loaderproof' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
