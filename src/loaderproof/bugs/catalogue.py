"""Each bug: its script, its signature, and where it should show."""

import dataclasses
from pathlib import Path

from loaderproof import adapters


@dataclasses.dataclass(frozen=True)
class Release:
    """An old interpreter with an old package."""

    python: str
    package: str
    version: str
    conda: tuple[str, ...] = ()  # from conda-forge, beside Python
    wheels: tuple[str, ...] = ()  # requirement lines, for CPython 2.7
    wheel_megabytes: int = 0
    environment: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return f"Python {self.python}, {self.package} {self.version}"


_TORCH_1_0 = Release(
    "2.7.15",
    "torch",
    "1.0.0",
    wheels=(
        "torch==1.0.0 --hash=sha256:"
        "cb92ac65fcc7685fa6c5920b24101182dcb706d841fc6154ada604f749b615e3",
        "numpy==1.16.6 --hash=sha256:"
        "1680c8d5086a88d293dfd1a10b6429a09140cacee878034fa2308472ec835db4",
    ),
    wheel_megabytes=609,
    # Without it, this release's torch_shm_manager dies in the dynamic loader of a current glibc.
    environment=("LD_PRELOAD=libpthread.so.0",),
)
_TORCH_1_1 = Release("3.7.12", "torch", "1.1.0", conda=("pytorch-cpu==1.1.0", "numpy==1.21.6"))
_PSUTIL_5_7 = Release("2.7.15", "psutil", "5.7.0", conda=("psutil==5.7.0",))


@dataclasses.dataclass(frozen=True)
class Experiment:
    """One script, run against the old release, today's, and ours."""

    script: str
    fault: str
    signature: str  # a regular expression over the script's output
    aids: tuple[str, ...] = ()
    old: Release | None = None  # if there is one, the bug should show in it
    alive_today: bool = False
    package: str = "torch"
    ours: str = "loaderproof:DataLoader"  # none, if the script is written for another's API
    cold: bool = False  # exit races need a fresh interpreter

    @property
    def path(self) -> Path:
        checkout = Path(__file__).parents[3] / "repro"
        packaged = Path(__file__).with_name("scripts")
        return (packaged if packaged.is_dir() else checkout) / self.script


@dataclasses.dataclass(frozen=True)
class Bug:
    name: str
    title: str
    experiments: tuple[Experiment, ...]
    loader: str = ""  # the short name of another maker's loader, which it needs
    link: str = ""  # where its makers know of it


_ABORT = (
    r"Fatal Python error: [^\n]*could not acquire lock for <_io.BufferedWriter name='<stderr>'> "
    r"at interpreter shutdown.*died of SIGABRT"
)

_OF_TORCH = (
    Bug(
        "eintr",
        "A signal makes the DataLoader raise EINTR (pytorch#4220)",
        (
            Experiment(
                "eintr.py",
                "SIGCHLD reaches the trainer every 2 ms",
                r"in rebuild_storage_fd.*(recvfd|recvmsg).*\[Errno 4\] Interrupted system call",
                old=_TORCH_1_0,
            ),
        ),
    ),
    Bug(
        "eintr-shm",
        "A signal makes libshm raise EINTR (pytorch#14314)",
        (
            Experiment(
                "eintr_shm.py",
                "one SIGCHLD reaches the trainer, under the file_system sharing strategy",
                r"RuntimeError: Interrupted system call at \S*libshm/core\.cpp",
                aids=(
                    "torch_shm_manager, if there is one, is stopped for 0.4 s around the signal",
                ),
                old=_TORCH_1_0,
            ),
        ),
    ),
    Bug(
        "ctrl-c-abort",
        "Ctrl+C aborts the interpreter (pytorch#22924)",
        (
            Experiment(
                "ctrl_c_abort.py",
                "one Ctrl+C during the training step, with four busy workers",
                _ABORT,
                aids=(
                    "a thread needs 0.15 s to read a source file for its traceback",
                    "the last atexit hook takes 0.4 s",
                    "the terminal pauses for 2 s once it shows KeyboardInterrupt",
                ),
                old=_TORCH_1_1,
                cold=True,
            ),
            Experiment(
                "ctrl_c_abort_thread.py",
                "one Ctrl+C while a daemon thread iterates the loader",
                _ABORT,
                aids=("stderr takes one write every 40 ms", "the last atexit hook takes 20 ms"),
                alive_today=True,
                cold=True,
            ),
        ),
    ),
    Bug(
        "exit-hang",
        "The trainer hangs at interpreter exit (fixed by pytorch#12700)",
        (
            Experiment(
                "exit_hang.py",
                "exit with a live iterator, and with the upstream fix SWITCHED OFF "
                "(no release without it can be installed any more); dill, which hides it, is "
                "kept out",
                r"Timeout \(.*in _shutdown_workers\n[^\n]*in __del__",
                old=_TORCH_1_1,
                alive_today=True,
                cold=True,
            ),
            Experiment(
                "exit_hang_sigterm.py",
                "exit with a live iterator whose worker handles SIGTERM; torch is unmodified",
                r"Timeout \(.*in join\n[^\n]*in _exit_function",
                alive_today=True,
                cold=True,
            ),
        ),
    ),
    Bug(
        "proc-denied",
        "A resource logger ends training with AccessDenied (bob.ip.binseg)",
        (
            Experiment(
                "proc_denied.py",
                "an ordinary user's child is a zombie; then another is not dumpable",
                r"in open_files.*\n(psutil\.)?AccessDenied",
                old=_PSUTIL_5_7,
                alive_today=True,
                package="psutil",
                ours="loaderproof:Monitor",
            ),
        ),
    ),
)


def _of(loader: str, name: str, title: str, fault: str, signature: str, link: str = "") -> Bug:
    """A defect that another maker's loader has today."""
    script, package = f"{loader}_{name.replace('-', '_')}.py", adapters.BUILT_IN[loader].package
    experiment = Experiment(
        script, fault, signature, alive_today=True, package=package, ours="", cold=True
    )
    return Bug(f"{loader}-{name}", title, (experiment,), loader, link)


_HANG_IN = r"Timeout \(.*{}"
_ORPHANS = "Workers are still there"
BUGS = (
    *_OF_TORCH,
    _of(
        "nodes",
        "dead-worker",
        "torchdata.nodes waits for ever for a worker that has died",
        "a worker is killed",
        _HANG_IN.format(r"nodes/map\.py"),
    ),
    _of(
        "nodes",
        "dead-thread",
        "torchdata.nodes waits for ever if a result can't be received",
        "batches are kept until the descriptors run out",
        r"Exception in thread.*_sort_worker.*Timeout \(",
    ),
    _of(
        "nodes",
        "lost-batch",
        "After a break, torchdata.nodes loses a part of the next epoch",
        "the loop is left during one slow read",
        "The second epoch ended without",
    ),
    _of(
        "nodes",
        "orphans",
        "The workers of torchdata.nodes outlive a killed trainer",
        "the trainer is killed",
        _ORPHANS,
    ),
    _of(
        "grain",
        "half-message",
        "Grain waits for ever if a worker dies in a write",
        "a worker is killed while it is blocked in a write",
        _HANG_IN.format("in _recv"),
    ),
    _of(
        "grain",
        "lost-batch",
        "Grain skips an element that can't be pickled",
        "one element holds a lock",
        r"The epoch ended without an error, and without \[5\]",
    ),
    _of(
        "grain",
        "orphans",
        "Grain's workers outlive a killed trainer",
        "the trainer is killed",
        _ORPHANS,
    ),
    _of(
        "monai",
        "short-epoch",
        "MONAI's ThreadDataLoader ends the epoch at an error, and raises nothing",
        "a sample raises",
        "The epoch ended without an error",
    ),
    _of(
        "webdataset",
        "cut-shard",
        "WebDataset takes a shard that is cut in a header for a whole one",
        "a shard is truncated",
        "The epoch ended without an error",
    ),
    _of(
        "datasets",
        "short-epochs",
        "After a resume, each later epoch of a Hugging Face stream is short",
        "persistent workers are resumed in mid-epoch",
        "The next epoch ended without an error",
        "https://github.com/huggingface/datasets/issues/7447",
    ),
    _of(
        "streaming",
        "leak",
        "Each dropped StreamingDataset keeps its descriptors",
        "ten datasets are made and dropped",
        r"have left \d+ descriptors open",
        "https://github.com/mosaicml/streaming/issues/457",
    ),
)
