"""Counts what a trial holds, from outside."""

import collections
import os

from loaderproof.harness.observe.tree import Tree
from loaderproof.harness.start.sandbox import Sandbox
from loaderproof.linux import openmp
from loaderproof.linux.procfs import Stat

Census = dict[str, list[str]]


def _is_resource_tracker(tree: Tree, stat: Stat) -> bool:
    return b"multiprocessing.resource_tracker" in (tree.proc.read(f"{stat.pid}/cmdline") or b"")


def take(tree: Tree, sandbox: Sandbox, probe_pipe: int | None = None) -> Census:
    """``probe_pipe`` is the one on which the trainer waits meanwhile, and is not counted."""
    processes = tree.of_subject()
    # An orphan that has ended is the keeper's to reap, as it would be init's.
    processes = [s for s in processes if not (s.is_zombie and s.parent == os.getpid())]
    if tree.trainer_status is not None and any(s.pid in tree.own_children for s in tree.living()):
        # Python's resource tracker must stay for as long as any fork of the trainer lives.
        processes = [stat for stat in processes if not _is_resource_tracker(tree, stat)]
    # OpenMP's files depend on the build of torch, and not on the subject.
    in_shm = [n for n in sandbox.shm.files(tree.ever_seen) if not n.startswith(openmp.FILE_PREFIX)]
    census = {
        "processes": [tree.describe(stat) for stat in processes if not stat.is_zombie],
        "zombies": [tree.describe(stat) for stat in processes if stat.is_zombie],
        "shared memory": [f"/dev/shm/{name}" for name in in_shm],
        "temp files": [f"$TMPDIR/{name}" for name in sandbox.temp_files()],
    }
    if tree.trainer and tree.trainer_status is None:
        pid, proc = tree.trainer, tree.proc
        census["threads"] = [f"thread {stat.pid} ({stat.name})" for stat in tree.threads_of(pid)]
        ours = "" if probe_pipe is None else f"pipe:[{os.fstat(probe_pipe).st_ino}]"
        targets = {fd: proc.link(f"{pid}/fd/{fd}") for fd in proc.numbers(f"{pid}/fd") or ()}
        census["descriptors"] = [f"{fd} -> {to}" for fd, to in targets.items() if to != ours]
        maps = (proc.read(f"{pid}/maps") or b"").decode(errors="replace").splitlines()
        census["shared memory"] += [
            f"mapped: {fields[5]}"
            for line in maps
            if len(fields := line.split(maxsplit=5)) == 6 and fields[1] == "rw-s"
        ]
    return census


def is_file(item: str) -> bool:
    return item.startswith(("/dev/shm/", "$TMPDIR/"))


def growth(before: Census, after: Census) -> Census:
    """What is new, for each kind of which there is more than before."""
    grown = {}
    for kind, items in after.items():
        earlier = before.get(kind, [])
        if len(items) > len(earlier):
            grown[kind] = list(
                (collections.Counter(items) - collections.Counter(earlier)).elements()
            )
    return grown
