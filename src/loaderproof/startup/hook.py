"""Hardens or watches DataLoaders as soon as torch has been imported, and never imports it itself.

Any Python 3.7 or later may run this file, with or without loaderproof on its path.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # every interpreter's start would pay for importing typing
if TYPE_CHECKING:
    from typing import Any


def _own_spec() -> Any:
    import importlib.util

    package = os.path.join(os.path.dirname(os.path.dirname(__file__)), "__init__.py")
    return importlib.util.spec_from_file_location("loaderproof", package)


class _LastResort:
    """A spawned worker or a fork server imports loaderproof by name, and maybe before torch."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        return _own_spec() if name == "loaderproof" else None


def _import_loaderproof() -> Any:
    import importlib
    import importlib.util

    found = importlib.util.find_spec("loaderproof")
    if found is None or found.origin is None:  # or only a folder of that name, such as a clone
        spec = _own_spec()
        sys.modules["loaderproof"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["loaderproof"])
    return importlib.import_module("loaderproof")


def _sign(record: Any) -> bool:
    """The script never asked for our messages, so they must say whose they are."""
    record.msg = f"loaderproof: {record.msg}"
    return True


def _install(text: str) -> None:
    import importlib
    import json
    import logging
    import warnings

    try:
        settings = json.loads(text)
        _import_loaderproof().install(**settings["options"])
        importlib.import_module("loaderproof.loader.unhardened").report_at_exit()
        if settings.get("readable"):  # we can't know from which shell `why` will be run
            privileges = importlib.import_module("loaderproof.linux.privileges")
            privileges.let_trace(privileges.ANY_PROCESS)
    except Exception as error:
        message = f"loaderproof can't harden DataLoaders in {sys.executable}: {error!r}"
        try:
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        except RuntimeWarning:  # the program makes errors of warnings, and would work without us
            print(message, file=sys.stderr)
        return
    log = logging.getLogger("loaderproof")
    if not settings["verbose"]:
        log.addFilter(_sign)
    else:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("loaderproof[%(process)d]: %(message)s"))
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False


def _call(text: str) -> None:
    import pkgutil

    try:
        _import_loaderproof()
        function, argument = text.split(" ", 1)
        pkgutil.resolve_name(function)(argument)
    except Exception as error:
        print(f"loaderproof can't watch {sys.executable}: {error!r}", file=sys.stderr)


def _act(settings: dict[str, str]) -> None:
    for name, text in settings.items():
        _ACTIONS[name](text)


_ACTIONS = {"LOADERPROOF_RUN": _install, "LOADERPROOF_CALL": _call}


class _AfterTorch:
    def __init__(self, settings: dict[str, str]) -> None:
        self.loaderproof_settings = settings
        self._searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != "torch" or self._searching:
            return None
        import importlib.util

        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            # Libraries look torch up without importing it, so wait for it to be executed.
            spec.loader = _Loader(spec.loader, self)
        return spec


class _Loader:
    def __init__(self, real: Any, finder: _AfterTorch) -> None:
        self._real = real
        self._finder = finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._real
        self._real.exec_module(module)
        _act(self._finder.loaderproof_settings)


def arm() -> None:
    settings = {name: os.environ[name] for name in _ACTIONS if os.environ.get(name)}
    if not settings or any(hasattr(finder, "loaderproof_settings") for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _AfterTorch(settings))
    sys.meta_path.append(_LastResort())
    if "torch" in sys.modules:
        _act(settings)


arm()
