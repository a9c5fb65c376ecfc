"""How ``loaderproof run`` reaches every interpreter below its command.

Two routes lead to ``hook``, since each can be cut off: ``site/sitecustomize.py`` on PYTHONPATH
reaches interpreters in which loaderproof is not installed, and ``loaderproof.pth`` those whose
PYTHONPATH has been replaced or is ignored.
"""

import json
import os
from collections.abc import Mapping
from typing import Any

_SITE = os.path.join(os.path.dirname(__file__), "site")


def environment(options: Mapping[str, Any], verbose: bool) -> dict[str, str]:
    path = os.pathsep.join(filter(None, [_SITE, os.environ.get("PYTHONPATH")]))
    settings = json.dumps({"options": options, "verbose": verbose})
    return {**os.environ, "PYTHONPATH": path, "LOADERPROOF_RUN": settings}
