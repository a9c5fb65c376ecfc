"""How ``run`` and ``check -- COMMAND`` reach every interpreter below their command.

Two routes lead to ``hook``, since each can be cut off: ``site/sitecustomize.py`` on PYTHONPATH
reaches interpreters in which loaderproof is not installed, and ``loaderproof.pth`` those whose
PYTHONPATH has been replaced or is ignored.
"""

import json
import os
from collections.abc import Mapping
from typing import Any

_SITE = os.path.join(os.path.dirname(__file__), "site")


def _with_hook(**settings: str) -> dict[str, str]:
    path = os.pathsep.join(filter(None, [_SITE, os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, **settings}


def environment(
    options: Mapping[str, Any], verbose: bool, *, readable: bool = False
) -> dict[str, str]:
    """``readable``: the user's other processes, ``why`` among them, may read the job's memory."""
    settings = {"options": options, "verbose": verbose, "readable": readable}
    return _with_hook(LOADERPROOF_RUN=json.dumps(settings))


def environment_with_call(function: str, argument: str) -> dict[str, str]:
    """Each interpreter calls ``function``, a MODULE:ATTR, as soon as it has imported torch."""
    return _with_hook(LOADERPROOF_CALL=f"{function} {argument}")
