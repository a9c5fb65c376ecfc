"""Asks every process of a stalled trial where it is.

A hang's signature comes from these stacks, so they must not depend on leave to read memory.
"""

import signal
import time
from pathlib import Path

from loaderproof.harness.observe.tree import Tree
from loaderproof.linux import blocking
from loaderproof.linux.procfs import Stat

# The probe has faulthandler dump on this, which works while the GIL is stuck.
DUMP_SIGNAL = signal.SIGRTMIN + 7
_MAX_PROCESSES = 32
_ANSWER_SECONDS = 2.0


def _has_dump_signal(tree: Tree, pid: int, mask: str) -> bool:
    return bool((tree.proc.field(f"{pid}/status", mask, base=16) or 0) >> (DUMP_SIGNAL - 1) & 1)


def _python_stack(tree: Tree, stat: Stat, dumps: Path) -> str:
    caught = _has_dump_signal(tree, stat.pid, "SigCgt")
    if not caught or _has_dump_signal(tree, stat.pid, "SigBlk"):
        return ""
    offset = dumps.stat().st_size
    tree.send(stat, DUMP_SIGNAL)
    if stat.state == "T":
        tree.send(stat, signal.SIGCONT)
    deadline = time.monotonic() + _ANSWER_SECONDS
    size = offset
    while time.monotonic() < deadline:
        time.sleep(0.02)
        size, previous = dumps.stat().st_size, size
        if offset < size == previous and not tree.is_busy(tree.threads_of(stat.pid)):
            break
    return dumps.read_bytes()[offset:].decode(errors="replace").strip()


def collect(tree: Tree, dumps: Path) -> list[str]:
    # Stopped ones go last: they must be continued to answer, which may set the others moving.
    processes = sorted(tree.living(), key=lambda stat: stat.state == "T")[:_MAX_PROCESSES]
    headings = [
        f"{tree.describe(s)} {blocking.explain(tree.proc, s.pid)}".strip() for s in processes
    ]
    return [
        f"{heading}\n{_python_stack(tree, stat, dumps) or '(no Python stack)'}"
        for heading, stat in zip(headings, processes, strict=True)
    ]
