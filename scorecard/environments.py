"""The virtual environments that hold the other loaders. There are two, since their pins conflict.

`python -m scorecard.environments NAME` prints the Python for the known bug of that name.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Each begins with its torch, which is installed first so that nothing else chooses one.
_REQUIREMENTS = {
    "plain": (
        "torch==2.13.0",
        "datasets==5.2.0",
        "grain==0.2.19",
        "monai==1.6.2",
        "spdl==0.8.0",
        "torchdata==0.11.0",
        "webdataset==1.0.2",
    ),
    "vision": (
        "torch==2.14.1",
        "torchvision==0.29.1",
        "litdata==0.2.78",
        "mosaicml-streaming==0.13.0",
    ),
}
_NEED_TORCHVISION = ("litdata", "streaming")


def python_for(loader: str) -> Path:
    """Built on first use, in $SCORECARD_ENVS or out/envs."""
    name = "vision" if loader in _NEED_TORCHVISION else "plain"
    folder = Path(os.environ.get("SCORECARD_ENVS") or ROOT / "out/envs").absolute() / name
    python, marker, pins = folder / "bin/python", folder / "pins", _REQUIREMENTS[name]
    wanted = "\n".join([*pins, str(ROOT)])
    if not marker.exists() or marker.read_text() != wanted:
        print(f"Installing {', '.join(pins)} into {folder}", file=sys.stderr)
        install = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
        steps = [] if python.exists() else [[sys.executable, "-m", "venv", folder]]
        for step in [*steps, [*install, pins[0]], [*install, *pins, "--editable", ROOT]]:
            if subprocess.call(step, stdout=sys.stderr):
                sys.exit(f"scorecard: can't build {folder}; the reason is above")
        marker.write_text(wanted)
    return python


if __name__ == "__main__":
    from loaderproof.bugs.catalogue import BUGS

    loaders = [bug.loader for bug in BUGS if bug.name == sys.argv[1] and bug.loader]
    print(python_for(loaders[0]) if loaders else sys.executable)
