"""The cause of each failure on the scorecard, as read from that loader's source or docs."""

import dataclasses
import fnmatch

from loaderproof.model.verdict import Finding


@dataclasses.dataclass(frozen=True)
class Reading:
    loaders: str  # short names, with spaces between
    scenarios: str  # globs, likewise
    signature: str  # how the finding's begins
    cause: str
    bug: str = ""  # its name in ``loaderproof.bugs.catalogue``
    excuses: bool = False
    is_minor: bool = False  # so that it counts as untidy


# They use torch's workers, or in torchdata's case a copy of that code.
_ON_TORCH = "torch torchdata webdataset litdata streaming datasets monai"
_WITH_QUEUES = f"{_ON_TORCH} nodes"
_UNSENT = (
    "resource/tiny-shm* resource/shared-memory-refused resource/fork-without-descriptors "
    "resource/tmpdir-* resource/unpicklable-sample"
)
_ADAPTERS_DOING = (
    Reading(
        "webdataset",
        "habit/odd-layouts",
        "abort",
        "Batches are made in the pipeline, so torch's loader converts each array in them to a "
        "tensor, which a reversed array can't be. That is torch's rule for batch_size=None.",
        excuses=True,
    ),
    Reading(
        "datasets litdata streaming",
        "habit/nested-loader",
        "",
        "This scenario builds a second loader inside a worker. Our adapter then has to prepare a "
        "data set there, or wraps its samples in rows, which no user would do.",
        excuses=True,
    ),
    Reading(
        "grain",
        "shutdown/break-* shutdown/ctrl-c-in-teardown shutdown/iterator-inherited-by-fork",
        "",
        "Our adapter closes the iterator when a loop is left, and close() waits for the thread "
        "that prefetches. A script that only drops its iterator does not wait there.",
        excuses=True,
    ),
    Reading(
        "litdata",
        "resume/last-batch",
        "wrong data",
        "A state from after an epoch's last batch is meant to resume into the next epoch. The "
        "harness expects the empty rest of the old one first.",
        excuses=True,
    ),
    Reading(
        "spdl",
        "shutdown/ctrl-c-as-descriptors-open",
        "lost interrupt",
        "The Ctrl+C fell inside threading.Condition, which then raised RuntimeError in its place. "
        "That is Python's weakness, and any program with threads has it.",
        excuses=True,
    ),
)
_OF_TORCHS_ENGINE = (
    Reading(
        _ON_TORCH,
        "signal/term-in-checkpoint",
        "abort",
        "A scheduler's SIGTERM also ends the workers. torch's handler for SIGCHLD then raises "
        "wherever the trainer is, here in the middle of its save.",
    ),
    Reading(
        _ON_TORCH,
        "kill/worker-mid-write-off-main-thread",
        "hang",
        "The trainer has begun to read a message that will never be finished. Only the main "
        "thread gets the exception from torch's handler for SIGCHLD.",
    ),
    Reading(
        _WITH_QUEUES,
        "kill/worker-stopped* proc/gone-then-worker-stopped",
        "hang",
        "Nothing continues or replaces a stopped worker. Fetching a tensor's descriptor from it "
        "has no time limit, and nor has the wait for it at exit.",
    ),
    Reading(
        _WITH_QUEUES,
        _UNSENT,
        "hang",
        "The thread that feeds a multiprocessing.Queue prints an error in pickling or sharing a "
        "batch, and drops the batch. The trainer waits for it for ever.",
    ),
    Reading(
        _WITH_QUEUES,
        "habit/inherited-event-loop",
        "hang",
        "A forked worker lacks the thread that runs the dataset's event loop, and nothing notices "
        "that it waits in vain.",
    ),
    Reading(
        _WITH_QUEUES,
        "shutdown/*-worker-ignores-term storage/read-hangs",
        "hang",
        "At exit, multiprocessing sends SIGTERM to a worker that is left and then waits with no "
        "limit. One that handles that signal, or is in a read that only SIGKILL ends, never goes.",
        "exit-hang",
    ),
    Reading(
        _WITH_QUEUES,
        "kill/helpers",
        "abort: SIGABRT",
        "Once torch_shm_manager has died, freeing a batch throws inside a C++ destructor.",
    ),
    Reading(
        _WITH_QUEUES,
        "shutdown/ctrl-c-prefetch-thread",
        "abort: SIGABRT",
        "Ctrl+C ends the workers, so a daemon thread prints a traceback while the interpreter "
        "exits, and is stopped with stderr's lock held.",
        "ctrl-c-abort",
    ),
    Reading(
        _ON_TORCH,
        "kill/trainer-*",
        "leak: processes",
        "A worker looks for its parent only between batches, so not while it is blocked in a "
        "write or holds the GIL. Under forkserver its parent is the server, which lives on.",
    ),
    Reading(
        _WITH_QUEUES,
        "shutdown/ctrl-c-while-forking* shutdown/ctrl-c-in-teardown",
        "lost interrupt",
        "Python discards a KeyboardInterrupt that is raised in an at-fork hook, or in the "
        "iterator's __del__ while that waits for a worker.",
    ),
    Reading(
        _WITH_QUEUES,
        "shutdown/ctrl-c-as-descriptors-open",
        "leak: descriptors",
        "A Ctrl+C between the opening of a pipe and its being stored leaves the pipe open.",
    ),
    Reading(
        _ON_TORCH,
        "resource/tiny-shm resource/shared-memory-refused",
        "leak: shared memory",
        "torch makes a file in /dev/shm, fails to size it, and raises before it has unlinked the "
        "file.",
    ),
    Reading(
        _ON_TORCH,
        "habit/exit-in-sample",
        "damage",
        "At exit, a worker that is inside a sample gets SIGTERM, on which torch's handler ends it "
        "at once.",
    ),
    Reading(
        _ON_TORCH,
        "kill/*worker-* habit/killed-*",
        "leak",
        "torch's handler for SIGCHLD raises wherever the trainer is. If that is in the iterator's "
        "start, or in its test for free descriptors, what was being opened stays open.",
    ),
)
READINGS = (
    *_ADAPTERS_DOING,
    Reading(
        "torchdata datasets",
        "resource/* storage/* kill/* habit/killed-* shutdown/break-on-*",
        "leak: descriptors",
        "It terminates a busy worker and does not join it. multiprocessing keeps that worker's "
        "two pipes until it next starts a process.",
        is_minor=True,
    ),
    *_OF_TORCHS_ENGINE,
    Reading(
        "nodes",
        "resource/few-descriptors resource/no-descriptors",
        "hang",
        "An error in receiving a result ends the thread that puts results in order, and nothing "
        "watches that thread.",
        "nodes-dead-thread",
    ),
    Reading(
        "nodes",
        "kill/* habit/killed-* */worker-killed signal/usr1-job-forkserver "
        "shutdown/iterator-inherited-by-fork",
        "hang",
        "ParallelMapper polls its queue of results, and never looks whether its workers are alive.",
        "nodes-dead-worker",
    ),
    Reading(
        "nodes",
        "kill/trainer-*",
        "leak: processes",
        "Its workers poll their queue until an event is set, and never look for their parent.",
        "nodes-orphans",
    ),
    Reading(
        "nodes",
        "shutdown/break-on-slow-sample",
        "leak: processes",
        "Shutting down waits half a second for each worker, and terminates none.",
    ),
    Reading(
        "nodes",
        "habit/break-holding-lock",
        "wrong data: lost",
        "A new epoch gives the old one's thread half a second to end. That thread lives on, and "
        "takes an item that was meant for the new epoch.",
        "nodes-lost-batch",
    ),
    Reading(
        "nodes",
        "shutdown/ctrl-c-caught",
        "leak",
        "Ctrl+C ends its workers, and the batches that they had sent stay mapped after the loader "
        "has been dropped.",
    ),
    Reading(
        "nodes",
        "habit/helper-terminated",
        "damage",
        "A forked worker keeps the trainer's handler for SIGTERM, and so does each process that "
        "the dataset forks. torch's workers replace it.",
    ),
    Reading(
        "grain",
        "kill/worker-mid-*",
        "hang",
        "The queue's time-out covers only the wait for a message to begin, and the rest of this "
        "one never comes.",
        "grain-half-message",
    ),
    Reading(
        "grain",
        "kill/worker-stopped proc/gone-then-worker-stopped",
        "hang",
        "A stopped worker counts as alive, and nothing continues or replaces it.",
    ),
    Reading(
        "grain",
        "resource/unpicklable-sample habit/odd-error",
        "",
        "The thread that feeds a multiprocessing.Queue drops what it can't pickle. A lost element "
        "is skipped, and a lost exception is waited for.",
        "grain-lost-batch",
    ),
    Reading(
        "grain",
        "kill/trainer-*",
        "leak: processes",
        "Its workers wait for room in their queue until an event is set, and never look for their "
        "parent.",
        "grain-orphans",
    ),
    Reading(
        "grain",
        "shutdown/ctrl-c-*",
        "leak: shared memory",
        "Ctrl+C interrupts its workers too, and a segment of shared memory that was on its way is "
        "not unlinked.",
    ),
    Reading(
        "spdl",
        "storage/read-hangs",
        "hang",
        "The time-out is raised. But a thread can't be ended, and at exit Python waits for each "
        "thread of an executor.",
    ),
    Reading(
        "datasets",
        "resume/later-epoch-persistent",
        "wrong data: lost",
        "A persistent worker's dataset starts from the loaded state again in each later epoch, "
        "unless set_epoch is called.",
        "datasets-short-epochs",
    ),
    Reading(
        "streaming",
        "data/two-epochs",
        "leak",
        "Its shared memory registers a bound method with atexit, which keeps it open after its "
        "dataset has been dropped.",
        "streaming-leak",
    ),
)


def of(loader: str, scenario: str, finding: Finding) -> Reading | None:
    for reading in READINGS:
        globs = reading.scenarios.split()
        if (
            loader in reading.loaders.split()
            and any(fnmatch.fnmatchcase(scenario, glob) for glob in globs)
            and finding.signature.startswith(reading.signature)
        ):
            return reading
    return None
