"""Downloads one old environment. A process of its own, since rattler can abort Python at exit.

All that it writes, caches and temporary files included, stays inside the folder that it is given.
"""

import asyncio
import os
import runpy
import shutil
import socket
import sys
from pathlib import Path

import rattler

from loaderproof.bugs.catalogue import Release
from loaderproof.linux import lifeline
from loaderproof.model import plain

# Python 2.7's own pip may quietly pick another torch, so today's installs for it.
_PIP_OPTIONS = (
    "--require-hashes --no-deps --no-compile --no-cache-dir --no-input --only-binary :all: "
    "--python-version 2.7 --implementation cp --abi cp27mu --platform manylinux1_x86_64 "
    "--root-user-action ignore --disable-pip-version-check --retries 2"
)


async def _install_conda(release: Release, prefix: Path, scratch: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [f"python=={release.python}", *release.conda],
        gateway=rattler.Gateway(cache_dir=scratch),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6 + release.wheel_megabytes
    print(f"Downloading {megabytes:.0f} MB for {release.label}, once, into {prefix.parent}")
    await rattler.install(records, prefix, cache_dir=scratch, show_progress=True)


def _install_wheels(release: Release, prefix: Path, scratch: Path) -> None:
    requirements = scratch / "requirements.txt"
    requirements.write_text("\n".join(release.wheels))
    target = prefix / "lib" / "python2.7" / "site-packages"
    sys.argv = ["pip", "install", *_PIP_OPTIONS.split(), "-r", str(requirements), "-t", str(target)]
    try:
        runpy.run_module("pip", run_name="__main__")  # in this process, which has the lifeline
    except SystemExit as ending:
        if ending.code:
            raise RuntimeError("pip could not download the wheels") from None


def build(release: Release, folder: Path) -> None:
    scratch = folder / "scratch"
    scratch.mkdir()
    os.environ["TMPDIR"] = os.environ["RATTLER_CACHE_DIR"] = str(scratch)
    os.environ["PIP_CONSTRAINT"] = os.devnull  # those are for the user's own packages
    print(f"Looking up {release.label}")
    asyncio.run(_install_conda(release, folder / "env", scratch))
    if release.wheels:
        _install_wheels(release, folder / "env", scratch)
    shutil.rmtree(scratch)


def main() -> None:
    folder, line = Path(sys.argv[2]), socket.socket(fileno=int(sys.argv[3]))
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    status = 1
    try:
        if lifeline.arm(line, os.getpid()):
            build(plain.loads(Release, sys.argv[1].encode()), folder)
            status = 0
    except Exception as error:
        (folder / "error").write_text(" ".join(str(error).split())[:300])
    finally:
        os._exit(status)


if __name__ == "__main__":
    main()
