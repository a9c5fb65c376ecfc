"""A trial's private folders and, where the machine allows them, its namespaces."""

import os
import shutil
import stat
import tempfile
from pathlib import Path

from loaderproof.faults.guarding import RefuseChanges
from loaderproof.faults.resources import LONG_NAME
from loaderproof.harness.start import shm
from loaderproof.linux import namespaces, privileges
from loaderproof.linux.procfs import ProcFS
from loaderproof.model.action import NotLandedError
from loaderproof.model.events import Unavailable

_MAX_TMP_PATH = 40  # subjects bind sockets below it, and those paths are limited to 107 bytes


def why_no_namespaces() -> str | None:
    """Try them in a throwaway process, since a refusal can come half-way."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            namespaces.isolate_next_child()
            if os.fork() == 0:
                _mount_proc().mount_fresh("tmpfs", shm.PATH)
                os.write(writer, b"ok")
            else:
                os.wait()
        except OSError as error:
            os.write(writer, str(error.strerror).encode())
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with open(reader) as answer:
        text = answer.read()
    return None if text == "ok" else text or "the attempt was killed"


def _mount_proc() -> namespaces.PrivateMounts:
    mounts = namespaces.PrivateMounts()
    mounts.mount_fresh("proc", "/proc")
    return mounts


def scratch_parent() -> str:
    """The user's temporary folder, unless it would fail a subject through no fault of its own."""
    path = Path(tempfile.gettempdir())
    open_to_all = all(part.stat().st_mode & stat.S_IXOTH for part in (path, *path.parents))
    suits = open_to_all and len(str(path)) <= _MAX_TMP_PATH
    return str(path) if suits or not os.access("/tmp", os.W_OK) else "/tmp"


class Sandbox:
    def __init__(self, refusal: str | None) -> None:
        self._refusal = refusal
        self._mounts: namespaces.PrivateMounts | None = None
        self.root = Path(tempfile.mkdtemp(prefix="loaderproof-", dir=scratch_parent()))
        tempfile.tempdir = None  # the trainer must find its own
        self.root.chmod(0o711)
        self.tmpdir = self.root / "tmp"
        self.tmpdir.mkdir(mode=0o700)
        self.stacks_file = self.root / "stacks"
        self.stacks_file.touch(mode=0o600)
        self.lines_file = self.root / "lines"
        self._staged: set[str] = set()  # links in ``tmpdir``, to what the user's TMPDIR holds
        self.guards: list[RefuseChanges] = []  # for the user's data that has no layer over it
        self.shm: shm.PrivateShm | shm.SharedShm = shm.SharedShm()

    def before_keeper(self) -> None:
        if self._refusal is None:
            namespaces.isolate_next_child()

    def enter(self, shm_bytes: int, *, shows_staged: bool) -> None:
        """Called in the keeper. ``shows_staged``: the trial may need the user's own files."""
        privileges.become_subreaper()
        if shows_staged and (theirs := os.environ.get("TMPDIR")):  # where schedulers put data
            self._staged = shm.names_in(theirs) - {self.root.name}
            for name in self._staged:
                (self.tmpdir / name).symlink_to(Path(theirs, name).absolute())
        if self._refusal is not None:
            return
        self._mounts = _mount_proc()
        layers = self.root / "layers"
        layers.mkdir()
        try:
            self.shm = shm.PrivateShm(self._mounts, shm_bytes, layers if shows_staged else None)
        except OSError as error:  # the trial works on the machine's own, as it would without us
            self._refusal = f"no layer can be put over the files in {shm.PATH}: {error.strerror}"

    def cover(self, path: str) -> None:
        """Have what the trial changes there go to a layer of its own, which ends with it."""
        reason = None
        if self._mounts is None:
            reason = f"that needs pid and mount namespaces ({self._refusal})"
        elif not os.path.isdir(path):
            reason = "only a folder can have one"
        elif namespaces.has_mount_below(path):
            reason = "it would hide what is mounted below"
        else:
            try:
                namespaces.mount_layer(self._mounts, path, self.root / "layers")
            except OSError as error:
                reason = str(error.strerror)
        if reason:
            self.guards.append(RefuseChanges(path, reason))

    def open_proc(self) -> ProcFS:
        """The keeper's own view, which lasts when the trial's is revoked."""
        return ProcFS(os.open("/proc", os.O_RDONLY | os.O_DIRECTORY))

    def mount(self, filesystem: str, path: str, options: str) -> None:
        is_shm = (filesystem, path) == ("tmpfs", shm.PATH)
        if self._mounts is None:
            raise NotLandedError(
                Unavailable(f"it needs pid and mount namespaces ({self._refusal})")
            )
        if is_shm and self._refusal:
            raise NotLandedError(Unavailable(self._refusal))
        try:
            if is_shm and isinstance(self.shm, shm.PrivateShm):
                self.shm.replace(options)
            else:
                self._mounts.mount_fresh(filesystem, path, options)
        except OSError as error:
            raise NotLandedError(Unavailable(str(error.strerror))) from error

    def temp_files(self) -> list[str]:
        names = {str(path.relative_to(self.tmpdir)) for path in _leaves(self.tmpdir)}
        return sorted(names - self._staged)

    def remove(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)


def _leaves(root: Path) -> list[Path]:
    """Files and empty folders."""
    found = []
    for folder, folders, files in os.walk(root):
        found += [Path(folder, name) for name in files]
        if not folders and not files and Path(folder) not in (root, root / LONG_NAME):
            found.append(Path(folder))
    return found
