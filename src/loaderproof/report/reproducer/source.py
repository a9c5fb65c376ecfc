"""The script under construction: its helpers, its imports, and its layout."""

import re
import textwrap
from collections.abc import Iterable

from loaderproof.model.verdict import Failure

MARKER = "BUG: "
CANNOT_RUN = 2
_WIDTH = 100

_STANDARD_MODULES = (
    "atexit contextlib ctypes faulthandler fcntl functools gc mmap multiprocessing os pathlib "
    "random re resource select shutil signal sys tempfile threading time traceback"
)

_FORK = 'multiprocessing.set_start_method("fork", force=True)  # the default before Python 3.14'

# In the order in which they appear. One is included if the script mentions its name.
_HELPERS = {
    "PR_SET_DUMPABLE": "PR_SET_DUMPABLE = 4",
    "PR_SET_NAME": "PR_SET_NAME = 15",
    "libc": "libc = ctypes.CDLL(None)",
    "shared": """
        def shared(name):  # memory that a spawned worker finds again
            path = f"/proc/{os.getpid()}/fd/{libc.memfd_create(name.encode(), 1)}"
            os.ftruncate(fd := os.open(os.environ.setdefault(name, path), os.O_RDWR), 4096)
            return mmap.mmap(fd, 0)""",
    "fired": "fired = mmap.mmap(-1, 64)  # shared by all forks, so that a fault happens once",
    "workers": 'workers = memoryview(mmap.mmap(-1, 4096)).cast("i")  # their pids',
    "kept": "kept = []",
    "broken": "broken = mmap.mmap(-1, 64)  # set by whichever process this script itself fails in",
    "machinery": """
        @contextlib.contextmanager
        def machinery():
            try:
                yield
            except ProcessLookupError:  # what was to be signalled has ended
                pass
            except OSError:
                broken[0] = 1
                give_up(*sys.exc_info())""",
    "until": """
        def until(condition, seconds):
            deadline = time.monotonic() + seconds
            while not (result := condition()) and time.monotonic() < deadline:
                time.sleep(0.02)
            return result""",
    "visit": """
        def visit(fault):
            fired[fault] += 1
            return fired[fault]""",
    "in_thread": """
        def in_thread(work):
            thread = threading.Thread(target=work, daemon=True)
            thread.start()
            return thread""",
    "in_child": """
        def in_child(work, *arguments):
            if (pid := os.fork()) == 0:
                try:
                    machinery()(work)(*arguments)
                finally:
                    os._exit(0)
            return pid""",
    "processes": """
        def processes(state):
            for folder in pathlib.Path("/proc").glob("[0-9]*"):
                with contextlib.suppress(OSError):
                    if re.search(rf"\\) {state} [^)]*$", (folder / "stat").read_text("latin-1")):
                        yield folder""",
    "mapped_bytes": """
        def mapped_bytes():  # of shared memory, in the trainer's session
            total = 0
            for path in pathlib.Path("/proc").glob("[0-9]*/smaps_rollup"):
                with contextlib.suppress(OSError, TypeError):
                    if os.getsid(int(path.parent.name)) == os.getsid(0):
                        total += int(re.search(r"Pss_Shmem: +(\\d+)", path.read_text())[1])
            return total * 1024""",
    # Polled, since older kernels and sandboxes have no pidfd to wait on.
    "wait_for": """
        def wait_for(leader, seconds):  # leaves it unreaped, so that its pid stays its own
            while True:
                ended = os.waitid(os.P_PID, leader, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                if ended or seconds <= 0:
                    return ended
                time.sleep(0.1)
                is_working = any(processes(rf"[RD] \\d+ \\d+ {leader}"))
                seconds -= 0.025 if is_working else 0.1  # so that a busy machine is no hang""",
    "descendants": """
        def descendants(pid):
            children = [int(folder.name) for folder in processes(f". {pid}")]
            return set(children).union(*map(descendants, children))""",
    "drop_capabilities": """
        def drop_capabilities():
            version, nothing = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
            libc.capset(version, nothing)""",
    "become_nobody": """
        def become_nobody():  # root is never denied anything
            with contextlib.suppress(OSError):
                os.setgid(65534)
                os.setuid(65534)
                libc.prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)
            drop_capabilities()""",
}

# First of all, so that a missing package or a refused mount can't end in Python's status 1.
_GIVING_UP = f"""
    def give_up(*error):  # a failure of this script's own says nothing about the bug
        sys.__excepthook__(*error)
        os._exit({CANNOT_RUN})
    if __name__ == "__main__":
        sys.excepthook = give_up"""

# Before the imports, since a process with threads can't enter a user namespace.
_ISOLATION = f"""
    def mount(kind, path, options="", flags=0):
        if libc.mount(kind.encode(), path.encode(), kind.encode(), flags, options.encode()):
            raise OSError(f"can't mount {{path}}")

    # All runs in new namespaces, so that the machine's own /proc and /dev/shm are left alone.
    NEW_PIDS, NEW_MOUNTS, NEW_USERS, ALL_PRIVATE = 0x20000000, 0x20000, 0x10000000, 0x44000
    libc, uid, gid = ctypes.CDLL(None), os.geteuid(), os.getegid()
    if libc.unshare(NEW_PIDS | NEW_MOUNTS | (NEW_USERS if uid else 0)):
        print("This needs root, or unprivileged user namespaces.", file=sys.stderr)
        sys.exit({CANNOT_RUN})
    identity = {{"setgroups": "deny", "uid_map": f"0 {{uid}} 1", "gid_map": f"0 {{gid}} 1"}}
    for name in identity if uid else ():
        pathlib.Path("/proc/self", name).write_text(identity[name])
    if os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    mount("none", "/", flags=ALL_PRIVATE)
    mount("proc", "/proc")
    mount("tmpfs", "/dev/shm", "size=1g")"""


class InexpressibleError(ValueError):
    """The failure involves something that scripts have no words for."""


def lines(text: str) -> list[str]:
    return textwrap.dedent(text).strip("\n").splitlines()


def block(header: str, body: Iterable[str]) -> list[str]:
    """Nothing at all, if the body is empty."""
    indented = [f"    {line}" if line else "" for line in body]
    return [header, *indented] if indented else []


def _in_rows(names: list[str]) -> list[str]:
    return [row.rstrip(",") for row in textwrap.wrap(", ".join(names), _WIDTH - len("import "))]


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
        self.carried: list[str] = []  # our own source, with its imports
        self.slept = 0.0  # an upper bound on the seconds that its faults take to land
        self.module, path = failure.subject.name.split(":")
        self._imported = path.partition(".")[0]
        # Never under its own name, which could be one of the script's.
        alias = "DataLoader" if failure.subject.kind == "loader" else "Monitor"
        self._alias = alias if "." not in path else "subject"
        self.subject = self._alias + path.removeprefix(self._imported)

    def render(self, body: list[str]) -> str:
        text = "\n".join(body)
        spawns = self.workload.settings.start_method != "fork"
        for name, helper in reversed(_HELPERS.items()):
            if spawns:
                helper = re.sub(r"mmap\.mmap\(-1, \d+\)", f'shared("REPRO_{name}")', helper)
            is_in_preamble = name == "libc" and self.isolated and not spawns
            if _mentions(text, name, r"[\[(.,]") and not is_in_preamble:
                gap = "\n\n" if text.startswith(("def ", "class ")) or "def " in helper else "\n"
                text = "\n".join(lines(helper)) + gap + text
        if self.failure.subject.kind == "loader" and not spawns:
            text = f"{_FORK}\n\n{text}"
        preamble = ["", *lines(_ISOLATION), ""] if self.isolated else []
        if spawns and preamble:  # a worker runs this file again
            preamble = ["", *block('if __name__ == "__main__":', preamble[1:])]
        preamble = ["", *lines(_GIVING_UP), *(preamble or [""])]
        if self.workload.trainer.slow_stderr:
            preamble.append("atexit.register(time.sleep, 0.02)  # a timing aid, which runs last")
        everything = "\n".join([*preamble, text])
        modules = [name for name in _STANDARD_MODULES.split() if _mentions(everything, name, r"\.")]
        renaming = "" if self._imported == self._alias else f" as {self._alias}"
        summary = re.sub(r"[^\w ,;.+/()'=-]", " ", self.failure.scenario.summary)
        head = [
            *textwrap.wrap(f'"""{summary}. Exits 1 if the bug shows, 2 if unknown."""', _WIDTH),
            *(f"import {names}" for names in _in_rows(modules)),
            *preamble,
            *(["import numpy"] if _mentions(text, "numpy", r"\.") else []),
            *(["import torch"] if _mentions(text, "torch", r"\.") else []),
            f"from {self.module} import {self._imported}{renaming}",
        ]
        imported = {f"import {name}" for name in modules} | {
            "import numpy",
            "import torch",
        }.intersection(head)
        carried = [line for line in self.carried if line not in imported]
        return "\n".join([*head, "", *carried, text, ""])
