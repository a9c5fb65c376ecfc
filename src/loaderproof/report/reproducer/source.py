"""The script under construction: its helpers, its imports, and its layout."""

import re
import textwrap
from collections.abc import Iterable

from loaderproof.model.verdict import Failure

MARKER = "BUG: "
CANNOT_RUN = 2

_STANDARD_MODULES = (
    "atexit contextlib ctypes faulthandler fcntl gc mmap os pathlib random re resource select "
    "shutil signal sys tempfile threading time traceback"
)

# In the order in which they appear. One is included if the script mentions its name.
_HELPERS = {
    "libc": "libc = ctypes.CDLL(None)",
    "fired": "fired = mmap.mmap(-1, 64)  # shared by all forks, so that a fault happens once",
    "workers": 'workers = memoryview(mmap.mmap(-1, 4096)).cast("i")  # their pids',
    "kept": "kept = []",
    "in_thread": """
        def in_thread(work):
            thread = threading.Thread(target=work, daemon=True)
            thread.start()
            return thread""",
    "in_background": """
        def in_background(work):
            job, me = os.getpgrp(), os.getpid()
            if (pid := os.fork()) == 0:
                os.setpgid(0, 0)  # out of the way of signals to the job
                with contextlib.suppress(ProcessLookupError):
                    work(job, me)
                os._exit(0)
            return pid""",
    "processes": """
        def processes(state="[RSD]"):
            for folder in pathlib.Path("/proc").glob("[0-9]*"):
                with contextlib.suppress(OSError):
                    stat = (folder / "stat").read_text("latin-1")
                    if re.search(rf"\\) {state} \\d+ {os.getpgrp()} ", stat):
                        yield int(folder.name)""",
    "drop_privileges": """
        def drop_privileges():  # root is never denied anything
            with contextlib.suppress(OSError):
                os.setgroups([]), os.setgid(65534), os.setuid(65534), libc.prctl(4, 1, 0, 0, 0)
            libc.capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())""",
}

# Before the imports, since a process with threads can't enter a user namespace.
_ISOLATION = f"""
    libc, uid, gid = ctypes.CDLL(None), os.geteuid(), os.getegid()
    if libc.unshare(0x20020000 | (0x10000000 if uid else 0)):  # new pid, mount and user namespaces
        sys.exit(print("This needs root, or unprivileged user namespaces.") or {CANNOT_RUN})
    for name, text in ("setgroups", "deny"), ("uid_map", f"0 {{uid}} 1"), ("gid_map", f"0 {{gid}} 1"):
        uid and pathlib.Path("/proc/self", name).write_text(text)
    if os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    assert libc.mount(None, b"/", None, 0x44000, None) == 0  # no mount is seen outside
    assert libc.mount(b"proc", b"/proc", b"proc", 0, None) == 0
    assert libc.mount(b"shm", b"/dev/shm", b"tmpfs", 0, None) == 0"""


class InexpressibleError(ValueError):
    """The failure involves something that scripts have no words for."""


def lines(text: str) -> list[str]:
    return textwrap.dedent(text).strip("\n").splitlines()


def block(header: str, body: Iterable[str]) -> list[str]:
    """Nothing at all, if the body is empty."""
    indented = [f"    {line}" if line else "" for line in body]
    return [header, *indented] if indented else []


def _mentions(text: str, name: str, suffix: str = r"\b") -> bool:
    code = re.sub(r"#.*", "", text)
    return bool(re.search(rf"(?<![\w.\"]){name}{suffix}", code))


class Source:
    def __init__(self, failure: Failure) -> None:
        self.failure = failure
        self.schedule = failure.scenario.schedule
        self.workload = self.schedule.workload
        self.finding = failure.trial.findings[0]
        self.isolated = False  # in namespaces of its own
        self.slept = 0.0  # an upper bound on the seconds that its faults take to land
        self.module, path = failure.subject.name.split(":")
        self._imported = path.partition(".")[0]
        # Never under its own name, which could be one of the script's.
        alias = "DataLoader" if failure.subject.kind == "loader" else "Monitor"
        self._alias = alias if "." not in path else "subject"
        self.subject = self._alias + path.removeprefix(self._imported)

    def render(self, body: list[str]) -> str:
        text = "\n".join(body)
        for name, helper in reversed(_HELPERS.items()):
            if _mentions(text, name, r"[\[(.]") and not (name == "libc" and self.isolated):
                gap = "\n\n" if text.startswith(("def ", "class ")) or "def " in helper else "\n"
                text = "\n".join(lines(helper)) + gap + text
        isolation = ["", *lines(_ISOLATION), ""] if self.isolated else []
        everything = "\n".join([*isolation, text])
        modules = [name for name in _STANDARD_MODULES.split() if _mentions(everything, name, r"\.")]
        renaming = "" if self._imported == self._alias else f" as {self._alias}"
        summary = re.sub(r"[^\w ,.+/()'-]", " ", self.failure.scenario.summary)
        head = [
            f'"""{summary}. Exits 1 if the bug shows."""',
            f"import {', '.join(modules)}",
            *isolation,
            *(["import numpy"] if _mentions(text, "numpy", r"\.") else []),
            *(["import torch"] if _mentions(text, "torch", r"\.") else []),
            f"from {self.module} import {self._imported}{renaming}",
        ]
        return "\n".join([*head, "", text, ""])
