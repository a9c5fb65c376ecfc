"""Arms loaderproof's hook, then runs the sitecustomize that this one shadows."""

import os
import sys


def _run() -> None:
    from importlib import machinery, util

    here = os.path.dirname(os.path.abspath(__file__))
    hook_path = os.path.join(os.path.dirname(here), "hook.py")
    hook = util.spec_from_file_location("_loaderproof_hook", hook_path)
    others = [entry for entry in sys.path if os.path.abspath(entry) != here]
    for spec in (hook, machinery.PathFinder.find_spec("sitecustomize", others)):
        if spec and spec.loader:
            module = sys.modules[spec.name] = util.module_from_spec(spec)
            spec.loader.exec_module(module)


_run()
