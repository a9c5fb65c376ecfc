"""A trial's private folders and, where the machine allows them, its namespaces."""

import os
import shutil
import stat
import tempfile
from pathlib import Path

from loaderproof.linux import namespaces, openmp, privileges
from loaderproof.linux.procfs import ProcFS

LONG_NAME = "long" * 40  # of the folder inside TMPDIR that a fault moves it to
_SHM = "/dev/shm"
_SHM_BYTES = 1 << 30
_MAX_TMP_PATH = 40  # subjects bind sockets below it, and those paths are limited to 107 bytes


class UnavailableError(Exception):
    """This machine does not allow the fault."""


def why_no_namespaces() -> str | None:
    """Try them in a throwaway process, since a refusal can come half-way."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            namespaces.isolate_next_child()
            if os.fork() == 0:
                _mount_basics()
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


def _mount_basics(shm_size: object = _SHM_BYTES) -> namespaces.PrivateMounts:
    mounts = namespaces.PrivateMounts()
    mounts.mount_fresh("proc", "/proc")
    mounts.mount_fresh("tmpfs", _SHM, f"size={shm_size}")
    return mounts


def _scratch_parent() -> str:
    """The user's temporary folder, unless it would fail a subject through no fault of its own."""
    path = Path(tempfile.gettempdir())
    tempfile.tempdir = None  # the trainer must find its own
    open_to_all = all(part.stat().st_mode & stat.S_IXOTH for part in (path, *path.parents))
    suits = open_to_all and len(str(path)) <= _MAX_TMP_PATH
    return str(path) if suits or not os.access("/tmp", os.W_OK) else "/tmp"


class Sandbox:
    def __init__(self, refusal: str | None) -> None:
        self._refusal = refusal
        self._mounts: namespaces.PrivateMounts | None = None
        self.root = Path(tempfile.mkdtemp(prefix="loaderproof-", dir=_scratch_parent()))
        self.root.chmod(0o711)
        self.tmpdir = self.root / "tmp"
        self.tmpdir.mkdir(mode=0o700)
        self.stacks_file = self.root / "stacks"
        self.stacks_file.touch(mode=0o600)
        self.lines_file = self.root / "lines"
        self._foreign_shm = set(_names_in(_SHM))

    def before_keeper(self) -> None:
        if self._refusal is None:
            namespaces.isolate_next_child()

    def enter(self, *, roomy: bool) -> None:
        """Called in the keeper. A ``roomy`` /dev/shm has the size that a host's has."""
        privileges.become_subreaper()
        if self._refusal is None:
            self._mounts = _mount_basics("50%" if roomy else _SHM_BYTES)

    def open_proc(self) -> ProcFS:
        """The keeper's own view, which lasts when the trial's is revoked."""
        return ProcFS(os.open("/proc", os.O_RDONLY | os.O_DIRECTORY))

    def _mount(self, filesystem: str, path: str, options: str) -> None:
        if self._mounts is None:
            raise UnavailableError(f"it needs pid and mount namespaces ({self._refusal})")
        try:
            self._mounts.mount_fresh(filesystem, path, options)
        except OSError as error:
            raise UnavailableError(error.strerror) from error

    def shrink_shm(self, size: int) -> None:
        self._mount("tmpfs", _SHM, f"size={size}")

    def revoke_proc(self, how: str) -> None:
        if how.startswith("hidepid"):
            self._mount("proc", "/proc", how)
        else:
            self._mount("tmpfs", "/proc", "size=4k,mode=" + {"denied": "0", "gone": "555"}[how])

    def remove_tmpdir(self) -> None:
        shutil.rmtree(self.tmpdir, ignore_errors=True)  # the subject may be removing its files too

    def temp_files(self) -> list[str]:
        return sorted(str(path.relative_to(self.tmpdir)) for path in _leaves(self.tmpdir))

    def shm_files(self, pids: set[int]) -> list[str]:
        """The trial's files. In a shared /dev/shm only those named after a pid can be told."""
        names = sorted(_names_in(_SHM))
        if self._mounts:
            return names
        prefixes = tuple(f"{stem}{pid}_" for pid in pids for stem in ("torch_", openmp.FILE_PREFIX))
        return [n for n in names if n.startswith(prefixes) and n not in self._foreign_shm]

    def remove_shm_files(self, pids: set[int]) -> None:
        if self._mounts is None:
            for name in self.shm_files(pids):
                Path(_SHM, name).unlink(missing_ok=True)

    def remove(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _leaves(root: Path) -> list[Path]:
    """Files and empty folders."""
    found = []
    for folder, folders, files in os.walk(root):
        found += [Path(folder, name) for name in files]
        if not folders and not files and Path(folder) not in (root, root / LONG_NAME):
            found.append(Path(folder))
    return found
