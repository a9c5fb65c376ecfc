"""The words for what a thread does, and for what to try."""

import signal

from loaderproof.linux import blocking
from loaderproof.linux.blocking import Block, Wait
from loaderproof.why.places import Phase, is_in_another_loader
from loaderproof.why.trails import Cause, Link, Trail

_RESTART = "'loaderproof run --stall-timeout SECONDS' replaces a worker that is held up like this."
_ADVICE = {
    Cause.FILE: "Check the storage that holds this file, as by reading it from a shell.",
    Cause.PIPE: "Check the program that should be at the other end of the pipe.",
    Cause.SOCKET: "Check that peer. A short timeout would turn this wait into an error.",
    Cause.FILE_LOCK: "The job goes on once the holder releases the lock, or is ended.",
    Cause.SHARED_LOCK: "If a process has died with this lock, it stays held. Use fcntl.flock.",
    Cause.THREAD: "'py-spy dump --pid {pid}' shows its other threads.",
    Cause.CHILD: "Check that command.",
    Cause.DEADLOCK: "This is a deadlock. Check the order in which the locks are taken.",
    Cause.INHERITED_LOCK: blocking.AFTER_A_FORK,
    Cause.DROPPED_THREAD: blocking.AFTER_A_FORK,
    Cause.STOPPED: "kill -CONT {pid}",
    Cause.DEAD: "Look for the OOM killer in dmesg. 'loaderproof run' replaces a worker that dies.",
    Cause.LOST_BATCH: (
        "Look in the job's stderr for a traceback from multiprocessing's _feed. A batch is dropped "
        "there if it can't be pickled, or if /dev/shm, TMPDIR or the descriptors run out. Under "
        "'loaderproof run' that is an error, or is recovered from."
    ),
    Cause.NOT_EXITING: (
        "'kill -KILL {pid}' lets the trainer go on. A SIGTERM handler in a worker has to exit."
    ),
    Cause.SPINNING: "Look for a loop that never ends, or a regular expression that backtracks.",
    Cause.POLLING: "Check what that loop is waiting for.",
    Cause.COLLECTIVE: (
        "If the job has other machines, run this on each. If not, a rank has left, or the ranks "
        "call different collectives, as when their loaders have different lengths."
    ),
}
_HALT_ADVICE = {
    Wait.DEBUGGER: "Detach the debugger.",
    Wait.FROZEN: "Thaw its cgroup, as with 'docker unpause' or 'scontrol resume'.",
}
_INHERITED_FILE = (
    "Close the file before the workers start, or pass multiprocessing_context='spawn'."
)
_IN_SAMPLE = (Cause.FILE, Cause.PIPE, Cause.SOCKET, Cause.SPINNING, Cause.SLEEPING, Cause.POLLING)
_ACTIVITIES = {
    Wait.NOTHING: "computing",
    Wait.SLEEP: "sleeping",
    Wait.FILE: "waiting for a file",
    Wait.PIPE: "waiting for a pipe",
    Wait.SOCKET: "waiting for a socket",
    Wait.FILE_LOCK: "waiting for a file's lock",
    Wait.CHILD: "waiting for a command",
}


def activity(block: Block) -> str:
    return _ACTIVITIES.get(block.wait, "waiting")


def _ending(code: int | None) -> str:
    if code is not None and -code in list(signal.Signals):
        return f"was killed by {signal.Signals(-code).name}"
    return f"has exited with status {code}"


def _own_wait(link: Link) -> str:
    assert link.thread
    block, thread = link.thread.block, link.thread
    if link.cause is Cause.FILE_LOCK:
        block = Block(Wait.FILE_LOCK)  # which it may be polling
    plain = blocking.describe(block, link.target)
    is_file_lock = block.wait is Wait.FILE_LOCK
    text = {
        Cause.WORKING: "is computing" if thread.is_busy else "is reading",
        Cause.SPINNING: "is spinning with the GIL",
        Cause.POLLING: "keeps waking and going back to sleep",
        Cause.COLLECTIVE: "waits in a collective",
        Cause.LOST_BATCH: "has nothing to do and nothing to send, so that batch was lost",
        Cause.NOT_EXITING: "is still waiting for work, and does not exit",
        Cause.DROPPED_THREAD: "waits for another thread, though its fork has left it none",
        Cause.DEADLOCK: f"{plain}, which it holds itself"
        if is_file_lock
        else "waits for a lock or a thread, as all its threads do",
        Cause.INHERITED_LOCK: f"{plain}, which it has itself inherited, held, through fork"
        if is_file_lock
        else "waits for a lock that no thread of its own can release, as when one is inherited, "
        "held, through fork",
    }.get(link.cause, plain)
    is_hogging = thread.has_gil and thread.is_still and link.cause is not Cause.STOPPED
    return f"{text} with the GIL held" if is_hogging else text


def doing(link: Link, following: Link | None, batch: int | None) -> str:
    """What follows the name of a process."""
    if link.thread is None:
        return _ending(link.process.exit_code)
    if link.is_repeat:
        return "is itself waiting, as above"
    if link.cause is Cause.LOADING:
        is_trainer = link.process.role == "trainer"
        return "is getting its batches" if is_trainer else "goes from sample to sample"
    place, is_for_worker = link.thread.place, following and following.process.role == "worker"
    if following and is_for_worker and link.process.role == "trainer":
        number = following.process.worker
        worker = "a worker" if number is None else f"worker {number}"
        if place.phase is Phase.WAITING:
            return f"waits for {'a batch' if batch is None else f'batch {batch}'} from {worker}"
        if place.phase is Phase.CLOSING or link.cause is Cause.CHILD:
            return f"waits for {worker} to exit"
        if place.phase is Phase.UNKNOWN:
            return f"seems to wait for {worker}"
    text = _own_wait(link)
    if place.phase is Phase.LOADING:
        what = f"sample{'s' * place.sample.startswith('[')} {place.sample}"
        return f"is loading {what if place.sample else 'a batch'} and {text}"
    is_own = link.process.role == "trainer" and link.thread is link.process.main
    if (
        is_own
        and place.phase is Phase.OWN_CODE
        and not (following and following.process is link.process)
    ):
        if is_in_another_loader(place):
            return f"is inside a loader whose workers can't be followed, and {text}"
        return f"is in its own code, not the loader's, and {text}"
    return text


def advice(trail: Trail) -> str:
    link = next((k for k in reversed(trail.links) if k.cause is trail.cause), trail.links[-1])
    wait = link.thread.block.wait if link.thread else None
    if trail.cause is Cause.INHERITED_LOCK and wait is Wait.FILE_LOCK:
        return _INHERITED_FILE
    text = _HALT_ADVICE.get(wait or Wait.OTHER) or _ADVICE.get(trail.cause, "")
    text = text.format(pid=link.process.pid)
    is_replaceable = link.process.role == "worker" and trail.cause in _IN_SAMPLE
    return f"{text} {_RESTART}".strip() if is_replaceable else text
