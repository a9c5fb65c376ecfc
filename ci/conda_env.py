"""Installs packages from conda-forge: ``python ci/conda_env.py FOLDER SPEC...``."""

import asyncio
import os
import sys

import rattler


async def install(folder: str, specs: list[str]) -> None:
    virtual = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=virtual)
    await rattler.install(records, os.path.abspath(folder), show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:]))
    os._exit(0)  # rattler can abort Python at exit
