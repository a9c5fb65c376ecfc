"""Why a process's frames can't be read, and the step that would allow it."""

import os
import shlex
import sys

from loaderproof.linux.procfs import ProcFS
from loaderproof.why.watched import Process

_CAP_SYS_PTRACE = 19
_IN_CONTAINER = (
    "In Docker, run it with 'docker exec --privileged', or start the container with "
    "'--cap-add SYS_PTRACE'."
)


def explain(proc: ProcFS, process: Process, asked: int) -> str:
    """Empty if they were read."""
    if not (process.program.is_python and process.main) or process.main.places:
        return ""
    opening = f"The frames of process {process.pid} can't be read"
    failure = str(process.failure or "it runs no Python code")
    is_refused = "permission denied" in failure.lower() or "not permitted" in failure.lower()
    if not (process.is_denied or is_refused):
        return f"{opening} ({failure})."
    again = shlex.join([sys.executable, "-m", "loaderproof", "why", str(asked)])
    owner, user = proc.field(f"{process.pid}/status", "Uid"), os.geteuid()
    scope = (proc.read("sys/kernel/yama/ptrace_scope") or b"0").strip()
    is_capable = (proc.field("self/status", "CapEff", base=16) or 0) >> _CAP_SYS_PTRACE & 1
    as_root = f"Run: sudo {again}" if user else f"This root lacks CAP_SYS_PTRACE. {_IN_CONTAINER}"
    if scope == b"3":
        return f"{opening}: kernel.yama.ptrace_scope is 3, which only a reboot can lower."
    if is_capable or (not process.is_denied and scope == b"0"):
        return f"{opening}: a seccomp filter or a security module forbids it. {_IN_CONTAINER}"
    if owner != user:
        return f"{opening}: it belongs to user {owner}. {as_root}"
    if scope == b"1":
        later = "Jobs under 'loaderproof run' are exempt."
        return f"{opening}: kernel.yama.ptrace_scope is 1. {later} {as_root}"
    if scope == b"2":
        return f"{opening}: kernel.yama.ptrace_scope is 2. {as_root}"
    return f"{opening}: it has privileges that we lack, or is not dumpable. {as_root}"
