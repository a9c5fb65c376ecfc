"""The per-user cache of old environments.

A conda environment can't be moved, so each is built in place, under a lock, and counts only once
its marker has been written. Whatever is found without a marker is wiped and built again.
"""

import fcntl
import hashlib
import os
import platform
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from loaderproof.bugs.catalogue import Release
from loaderproof.model import plain

_BUILDER = (sys.executable, "-m", "loaderproof.bugs.builder")
_MARKER = "complete"
_ERROR_FILE = "error"
_PROBE = """import platform, {0}
print('Python %s, {0} %s' % (platform.python_version(), {0}.__version__))"""


class UnavailableError(Exception):
    """The environment can't be had; the message says why."""


def command_of(python: Path | str) -> tuple[str, ...]:
    """An interpreter that no setting meant for today's Python reaches."""
    return (str(python), "-E", "-s")


def describe(python: Path | str, package: str) -> str:
    """Ask an interpreter for its own version and the package's."""
    command = [*command_of(python), "-c", _PROBE.format(package)]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", cwd="/", timeout=300
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(f"{python} can't be run: {error}") from error
    if done.returncode or not done.stdout.startswith("Python "):
        reason = (done.stderr.strip().splitlines() or ["it is no Python"])[-1]
        raise UnavailableError(f"{python} can't import {package}: {reason}")
    return done.stdout.strip()


def _folder_for(release: Release) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not cache.is_absolute():
        cache = Path.home() / ".cache"
    pins = repr((release.python, release.conda, release.wheels)).encode()
    name = f"{release.package}-{release.version}-{hashlib.sha256(pins).hexdigest()[:8]}"
    return cache / "loaderproof" / name


def _verify(release: Release, python: Path) -> None:
    if (found := describe(python, release.package)) != release.label:
        raise UnavailableError(f"the environment has {found}, not {release.label}")


def _build(release: Release, folder: Path, lock: int) -> None:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        # The lifeline ends the builder with us. Until then its copy of the lock keeps others out.
        arguments = [plain.dumps(release).decode(), str(folder), str(theirs.fileno())]
        status = subprocess.call(
            [*_BUILDER, *arguments],
            pass_fds=(theirs.fileno(), lock),
            stdin=subprocess.DEVNULL,
            stdout=2,
            cwd="/",
            start_new_session=True,
        )
    if status:
        note = folder / _ERROR_FILE
        reason = note.read_text() if note.exists() else f"the builder ended with status {status}"
        raise UnavailableError(f"it could not be built: {reason}")


def _obtain(release: Release, folder: Path, lock: int) -> Path:
    python = folder / "env" / "bin" / "python"
    marker = folder / _MARKER
    if marker.exists():
        try:
            _verify(release, python)
            return python
        except UnavailableError as error:
            print(f"The cached environment is damaged ({error}).", file=sys.stderr)
            marker.unlink()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        _build(release, folder, lock)
        _verify(release, python)
        os.sync()  # the marker must not reach the disk ahead of what it vouches for
        marker.touch()
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return python


def obtain(release: Release) -> Path:
    """The release's interpreter, built on first use and checked on every use."""
    if platform.machine() != "x86_64":
        raise UnavailableError(f"it was released for x86_64, not for {platform.machine()}")
    folder = _folder_for(release)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{folder}.lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"Waiting for another process to finish with {folder}", file=sys.stderr)
                fcntl.flock(lock, fcntl.LOCK_EX)
            return _obtain(release, folder, lock.fileno())
    except OSError as error:
        raise UnavailableError(f"the cache {folder.parent} can't be used: {error}") from error
