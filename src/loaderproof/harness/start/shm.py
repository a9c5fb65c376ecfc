"""A trial's /dev/shm: one of its own where it may mount, and the machine's where it may not."""

import os
from pathlib import Path

from loaderproof.harness.observe.tree import Tree
from loaderproof.linux import openmp
from loaderproof.linux.namespaces import PrivateMounts, mount_layer

PATH = "/dev/shm"


def names_in(folder: str | Path) -> set[str]:
    try:
        return set(os.listdir(folder))
    except OSError:
        return set()


class PrivateShm:
    """It is gone with the trial's mount namespace, so nothing in it is ever removed by name.

    With ``layers``, a folder to mount on, the trial sees what /dev/shm held before, and all that it
    writes or removes there goes to a layer of its own. Raises OSError where that is refused.
    """

    def __init__(self, mounts: PrivateMounts, size: int, layers: Path | None) -> None:
        self._mounts = mounts
        self._layers = layers
        self._staged = names_in(PATH) if layers else set()
        self.replace(f"size={size}")

    def replace(self, options: str) -> None:
        if self._layers and names_in(PATH):
            mount_layer(self._mounts, PATH, self._layers, options)
        else:
            self._mounts.mount_fresh("tmpfs", PATH, options)

    def used_bytes(self) -> int:
        usage = os.statvfs(PATH)
        return (usage.f_blocks - usage.f_bfree) * usage.f_frsize

    def files(self, pids: set[int]) -> list[str]:
        return sorted(names_in(PATH) - self._staged)


class SharedShm:
    """Others write here too, and from another pid namespace even under the same pids as ours."""

    def __init__(self) -> None:
        self._earlier = names_in(PATH)

    def used_bytes(self) -> int:
        return 0

    def files(self, pids: set[int]) -> list[str]:
        """Those that are new, and named after one of these processes as torch names its own."""
        prefixes = tuple(f"{stem}{pid}_" for pid in pids for stem in ("torch_", openmp.FILE_PREFIX))
        return sorted(name for name in names_in(PATH) - self._earlier if name.startswith(prefixes))

    def remove_files_in_use(self, tree: Tree) -> None:
        """Those that killing the trial would strand. A name is no proof, but a mapping is."""
        mapped = set()
        for stat in tree.living():
            for line in os.fsdecode(tree.proc.read(f"{stat.pid}/maps") or b"").splitlines():
                mapped.add(tuple(line.split(maxsplit=5)[4:]))  # the inode and the path
        for path in (Path(PATH, name) for name in self.files(tree.ever_seen)):
            try:
                if (str(path.lstat().st_ino), str(path)) in mapped:
                    path.unlink()
            except OSError:  # its owner has just removed it
                continue
