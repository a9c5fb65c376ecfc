"""Why a thread is not running, as far as /proc tells, and how to say so.

``why``, the hangs that ``check`` reports and the loader's own stall errors all go by this.
"""

import enum
import math
import operator
import os
import re
from typing import NamedTuple

from loaderproof.linux import calls, peers
from loaderproof.linux.calls import Call
from loaderproof.linux.procfs import ProcFS
from loaderproof.messages import duration, one_line

AFTER_A_FORK = (
    "A fork has only one thread, so a lock that another held at the fork stays held, and an event "
    "loop, a thread pool or an OpenMP pool that the trainer has used is gone. Make them in "
    "worker_init_fn, or pass multiprocessing_context='spawn'."
)


class Wait(enum.Enum):
    """What a thread is waiting for."""

    THREAD = enum.auto()  # another of the same process, with no time limit
    THREAD_FOR_A_WHILE = enum.auto()
    PROCESS = enum.auto()  # a lock or a semaphore that processes share
    SLEEP = enum.auto()
    FILE = enum.auto()
    PIPE = enum.auto()
    PIPE_PARTNER = enum.auto()  # somebody to open the other end of a named pipe
    SOCKET = enum.auto()
    FILE_LOCK = enum.auto()
    CHILD = enum.auto()
    SIGNAL = enum.auto()
    STOPPED = enum.auto()
    DEBUGGER = enum.auto()
    FROZEN = enum.auto()
    NOTHING = enum.auto()  # it is running, or waits only for a core
    OTHER = enum.auto()


class Block(NamedTuple):
    wait: Wait
    link: str = ""  # a path, or what a link in /proc/PID/fd reads
    reads: bool = True
    limit: float = math.inf  # in seconds; 0 if there may be one that we can't see
    number: int | None = None  # the descriptor, or the child's pid
    kernel: str = ""  # the function in which it sleeps


_STATES = {"R": Wait.NOTHING, "T": Wait.STOPPED, "t": Wait.DEBUGGER}
_FREEZERS = ("do_freezer_trap", "__refrigerator")
# All that there is to go by when the system call may not be read.
_KERNEL_FUNCTIONS = {
    Wait.PIPE_PARTNER: "wait_for_partner|fifo_open",
    Wait.PIPE: "pipe_",
    Wait.FILE_LOCK: "lock_inode_wait|fcntl_setlk|do_lock_file_wait|sys_flock",
    Wait.SLEEP: "nanosleep",
    Wait.THREAD_FOR_A_WHILE: "futex",
    Wait.SOCKET: "sk_wait|unix_stream|tcp_|inet_|sock_alloc|skb_wait",
    Wait.CHILD: "^do_wait$",
    Wait.FILE: "folio_|on_page|io_schedule|rpc_wait|nfs|request_wait_answer|fuse_",
}
_FLAGGED_FOR_WRITING = os.O_WRONLY | os.O_RDWR


class Usage(NamedTuple):
    cpu_seconds: float
    sleeps: int  # of the main thread
    bytes_read: int  # from files and pipes; the kernel does not count what recv() gets
    page_faults: int = 0

    def since(self, earlier: "Usage") -> "Usage":
        return Usage(*map(operator.sub, self, earlier))


def is_traced(proc: ProcFS, pid: int) -> bool:
    return bool(proc.field(f"{pid}/status", "TracerPid"))


def is_stopped(proc: ProcFS, pid: int) -> bool | None:
    """Whether a signal, and not a debugger, has stopped the process. None if /proc won't say."""
    stat = proc.stat(pid)
    return None if stat is None else stat.state == "T" and not is_traced(proc, pid)


def usage_of(proc: ProcFS, pid: int, thread: int | None = None) -> Usage | None:
    """Of one thread, or of the whole process with the children that it has reaped."""
    folder = f"{pid}/task/{thread}" if thread else str(pid)
    stat, sleeps = proc.stat(pid, thread), proc.field(f"{folder}/status", "voluntary_ctxt_switches")
    if stat is None or sleeps is None:
        return None
    seconds = (stat.cpu_ticks + (0 if thread else stat.reaped_cpu_ticks)) / os.sysconf("SC_CLK_TCK")
    return Usage(seconds, sleeps, proc.field(f"{folder}/io", "rchar") or 0, stat.page_faults)


def _wait_in(call: Call | None) -> Wait:
    """Tells apart the waits that need no more than the call's own arguments."""
    if call is None or not call.name:
        return Wait.OTHER
    first, operation, _, timeout = call.arguments[:4]
    if "nanosleep" in call.name or ("select" in call.name and not first):
        return Wait.SLEEP
    command = operation & ~(calls.FUTEX_PRIVATE | calls.FUTEX_CLOCK_REALTIME)
    if call.name != "futex" or command not in (calls.FUTEX_WAIT, calls.FUTEX_WAIT_BITSET):
        return Wait.OTHER
    if not operation & calls.FUTEX_PRIVATE:
        return Wait.PROCESS
    return Wait.THREAD_FOR_A_WHILE if timeout else Wait.THREAD


def waits_of(proc: ProcFS, pid: int) -> dict[int, Wait]:
    """Which of its threads sleep, or wait for a thread or a process. Cheaper than ``block_of``."""
    threads = proc.numbers(f"{pid}/task") or ()
    return {thread: _wait_in(calls.call_of(proc, pid, thread)) for thread in threads}


def _on_descriptor(proc: ProcFS, pid: int, block: Block, fd: int, reads: bool) -> Block:
    link = proc.link(f"{pid}/fd/{fd}") or ""
    if link.startswith("socket:"):
        wait = Wait.SOCKET
    elif link.startswith("pipe:") or block.wait is Wait.PIPE:  # or a named one
        wait = Wait.PIPE
    else:
        wait = Wait.FILE if link.startswith("/") else Wait.OTHER
    return block._replace(wait=wait, link=link, reads=reads, number=fd)


def _in_poll(proc: ProcFS, pid: int, call: Call, block: Block) -> Block:
    polled = calls.polled_by(proc, pid, call)
    if not polled:
        return block._replace(wait=Wait.SLEEP)
    # An event loop's descriptor for waking itself comes first, and the connection after it.
    blocks = [_on_descriptor(proc, pid, block, *each) for each in sorted(polled, reverse=True)]
    return next((found for found in blocks if found.wait is not Wait.OTHER), block)


def _in_call(proc: ProcFS, pid: int, call: Call, block: Block) -> Block:
    block = block._replace(limit=calls.time_limit_of(proc, pid, call))
    if (wait := _wait_in(call)) is not Wait.OTHER:
        return block._replace(wait=wait)
    if call.name == "pause":
        return block._replace(wait=Wait.SIGNAL)
    if "poll" in call.name or "select" in call.name:
        return _in_poll(proc, pid, call, block)
    if call.name in ("read", "accept", "write", "sync", "connect"):
        return _on_descriptor(proc, pid, block, call.integer(0), call.name in ("read", "accept"))
    if call.name == "open" or call.name.startswith("look up"):
        reads = call.name != "open" or not call.arguments[2] & _FLAGGED_FOR_WRITING
        wait = block.wait if block.wait is Wait.PIPE_PARTNER else Wait.FILE
        return block._replace(wait=wait, link=calls.path_of(proc, pid, call), reads=reads)
    if call.name == "lock":
        block = _on_descriptor(proc, pid, block, call.integer(0), reads=True)
        return block._replace(wait=Wait.FILE_LOCK)
    if call.name in ("wait4", "waitid"):
        is_by_pid = call.name == "wait4" or call.integer(0) == os.P_PID
        child = call.integer(0 if call.name == "wait4" else 1) if is_by_pid else 0
        return block._replace(wait=Wait.CHILD, number=child if child > 0 else None)
    return block


def block_of(proc: ProcFS, pid: int, thread: int) -> Block | None:
    """None if the thread is gone."""
    stat = proc.stat(pid, thread)
    if stat is None or stat.state in "ZX":
        return None
    if stat.state in _STATES:
        return Block(_STATES[stat.state])
    channel = (proc.read(f"{pid}/task/{thread}/wchan") or b"0").decode(errors="replace")
    kernel = "" if channel == "0" else channel.partition(".")[0]  # without the compiler's suffix
    if kernel in _FREEZERS:
        return Block(Wait.FROZEN)
    guesses = (wait for wait, names in _KERNEL_FUNCTIONS.items() if re.search(names, kernel))
    block = Block(next(guesses, Wait.OTHER), reads="write" not in kernel, kernel=kernel)
    call = calls.call_of(proc, pid, thread)
    if call and call.name:
        return _in_call(proc, pid, call, block)
    may_have_limit = block.wait in (Wait.OTHER, Wait.SLEEP, Wait.THREAD_FOR_A_WHILE)
    return block._replace(limit=0) if may_have_limit and stat.state != "D" else block


def target_of(proc: ProcFS, pid: int, block: Block) -> str:
    """The path or the address that it waits for, if that has one."""
    if block.wait is Wait.SOCKET:
        return peers.connection_of(proc, pid, block.link).peer
    if block.wait is Wait.FILE_LOCK:
        return block.link or peers.awaited_file(proc, pid)
    return block.link if block.link.startswith("/") else ""


def counterparts_of(proc: ProcFS, pid: int, block: Block) -> list[int]:
    """The processes that we can see, and that could end the wait. ``pid`` may be among them."""
    if block.wait is Wait.CHILD:
        return [block.number] if block.number else proc.children(pid)
    if block.wait is Wait.FILE_LOCK:
        return peers.holders_of(proc, pid, target_of(proc, pid, block))
    if block.wait is Wait.PIPE and block.link:
        own_end = os.O_RDONLY if block.reads else os.O_WRONLY
        return peers.openers_of(proc, block.link, but_not=own_end)
    if block.wait is Wait.SOCKET and (far := peers.connection_of(proc, pid, block.link).far_end):
        return peers.openers_of(proc, far)
    return []


def describe(block: Block, target: str) -> str:
    """What follows a process's name, as in "is blocked reading /data/0412.tar"."""
    verb, target = "reading" if block.reads else "writing", one_line(target)
    named_pipe = f"the named pipe {target}" if target else "a named pipe"
    text = {
        Wait.THREAD: "waits for a lock or for another thread",
        Wait.THREAD_FOR_A_WHILE: "waits for a lock or for another thread",
        Wait.PROCESS: "waits for a lock that processes share",
        Wait.SLEEP: "sleeps",
        Wait.FILE: f"is blocked {verb} {target}" if target else "is blocked on a file",
        Wait.PIPE: f"is blocked {verb} {named_pipe if target else 'a pipe'}",
        Wait.PIPE_PARTNER: f"is blocked opening {named_pipe}, whose other end nobody has open",
        Wait.SOCKET: f"is blocked {verb} a socket" + (f" to {target}" if target else ""),
        Wait.FILE_LOCK: f"waits for the lock on {target or 'a file'}",
        Wait.CHILD: "waits for a child to exit",
        Wait.SIGNAL: "waits for a signal",
        Wait.STOPPED: "is stopped by a signal",
        Wait.DEBUGGER: "is stopped by a debugger",
        Wait.FROZEN: "is frozen with its cgroup",
        Wait.NOTHING: "is running",
        Wait.OTHER: f"waits in the kernel's {block.kernel}" if block.kernel else "waits",
    }[block.wait]
    if not 1 <= block.limit < math.inf:
        return text
    limit = duration(block.limit)
    return (
        f"sleeps for up to {limit}"
        if block.wait is Wait.SLEEP
        else f"{text}, with a timeout of {limit}"
    )


def explain(proc: ProcFS, pid: int, thread: int = 0) -> str:
    """``describe``, by default for the main thread. Empty if there is nothing to tell."""
    block = block_of(proc, pid, thread or pid)
    if block is None or (block.wait is Wait.OTHER and not block.kernel):
        return ""
    text = describe(block, target_of(proc, pid, block))
    if block.wait is Wait.FILE_LOCK and (holders := counterparts_of(proc, pid, block)):
        return f"{text}, which process {holders[0]} holds"
    return text


def deadlock_mark(proc: ProcFS, pid: int) -> object:
    """None, unless every thread waits without a limit for another thread of the same process.

    The threads are not read at one instant, so it is a deadlock only if the mark stays the same.
    """
    waits = waits_of(proc, pid)
    if set(waits.values()) != {Wait.THREAD}:
        return None
    # A lone thread can only have been woken by a signal, and it went back to the same wait.
    statuses = (f"{pid}/task/{thread}/status" for thread in waits)
    return len(waits) == 1 or [proc.field(path, "voluntary_ctxt_switches") for path in statuses]
