"""Sets a trial's processes up, and removes all that is left of them whatever the keeper does."""

import contextlib
import fcntl
import os
import resource
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from loaderproof import startup
from loaderproof.harness.keeper import Keeper
from loaderproof.harness.limits import GIB
from loaderproof.harness.observe.inbox import Inbox
from loaderproof.harness.observe.tree import Tree
from loaderproof.harness.spec import ProbeSpec, TrialSpec, load
from loaderproof.harness.start.sandbox import Sandbox
from loaderproof.linux import privileges
from loaderproof.linux.procfs import ProcFS
from loaderproof.linux.seccomp import Trap
from loaderproof.model import plain
from loaderproof.model.events import Unavailable
from loaderproof.model.history import History
from loaderproof.model.sources import is_server


def _finish(action: Callable[[], None]) -> NoReturn:
    """End this process after ``action``. It must never unwind into the trainer's way out."""
    try:
        action()
    except ConnectionError:
        pass  # the runner has gone
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(0)


def run(connection: socket.socket, refusal: str | None) -> ProbeSpec:
    """Called in a fresh fork of the zygote. Returns only in a warm trainer."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    privileges.become_subreaper()
    sandbox = Sandbox(refusal)
    try:
        sandbox.before_keeper()
        keeper = os.fork()
    except OSError:
        sandbox.remove()
        raise
    if keeper:
        _finish(lambda: _clean_up_after(keeper, sandbox))
    with connection.makefile("rb") as stream:
        spec = load(TrialSpec, stream.readline())  # only now: it may import a module of the user's
    return _start_trainer(connection, spec, sandbox)


def _clean_up_after(keeper: int, sandbox: Sandbox) -> None:
    try:
        os.waitpid(keeper, 0)
        Tree(ProcFS()).kill_all()
    finally:
        sandbox.remove()


def _stderr_pipe(spec: TrialSpec) -> tuple[int, int]:
    if not (spec.schedule and spec.schedule.workload.trainer.slow_stderr):
        return os.pipe()
    reader, writer = os.pipe2(os.O_DIRECT | os.O_CLOEXEC)  # one write fills it
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, resource.getpagesize())
    return reader, writer


def _become_command(spec: ProbeSpec) -> NoReturn:
    words = spec.trial.command
    try:
        os.chdir(spec.trial.folder)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that
            signal.signal(number, signal.SIG_DFL)
        environment = startup.environment_with_call(spec.trial.driver, plain.dumps(spec).decode())
        os.execvpe(words[0], words, environment)
    except OSError as error:
        os.write(2, os.fsencode(f"can't run {words[0]!r}: {error.strerror}\n"))
    os._exit(127)


def _start_trainer(connection: socket.socket, spec: TrialSpec, sandbox: Sandbox) -> ProbeSpec:
    has_own_data = bool(spec.command or (spec.schedule and spec.schedule.workload.dataset.factory))
    has_own_data |= bool(spec.script and spec.script.runs_users_code)
    # With room to spare, so that the trial meets the limit that is reported, and no full /dev/shm.
    sandbox.enter(2 * spec.limits.memory_bytes + GIB, shows_staged=has_own_data)
    traps = spec.schedule.traps if spec.schedule else []
    for source in spec.schedule.workload.dataset.data if spec.schedule else ():
        if not is_server(source):
            sandbox.cover(source)
    # Only beside a storage fault: a trap would change what the signals of other scenarios do.
    guarded = [name for guard in sandbox.guards if traps for name in guard.traps()]
    inbox, calls = Inbox(), Trap([*traps, *guarded])
    probe_spec = ProbeSpec(spec, inbox.address, str(sandbox.stacks_file), str(sandbox.lines_file))
    try:
        stderr, stderr_writer = _stderr_pipe(spec)
    except OSError as error:
        refusal = Unavailable(f"a slow stderr needs a pipe of packets ({error.strerror})")
        _finish(lambda: connection.sendall(plain.dumps(History((refusal,)))))
    if trainer := os.fork():
        os.close(stderr_writer)
        _finish(lambda: Keeper(spec, sandbox, trainer, inbox, calls).run(connection, stderr))

    os.setsid()
    with contextlib.suppress(OSError):  # if the machine runs out of memory, a trial goes first
        Path("/proc/self/oom_score_adj").write_text("1000")
    connection.close()
    inbox.socket.close()
    os.dup2(stderr_writer, 2)
    os.close(stderr_writer)
    os.close(stderr)
    os.environ["TMPDIR"] = str(sandbox.tmpdir)
    calls.enter()
    if os.geteuid() != 0:
        privileges.drop_capabilities()  # those that the user namespace gave
    if script := spec.script:
        os.dup2(2, 1)
        os.chdir(spec.folder)
        sandbox.tmpdir.chmod(0o711)  # as the script may become another user
        os.environ.update(setting.partition("=")[::2] for setting in script.environment)
        if script.interpreter:
            os.execv(script.interpreter[0], [*script.interpreter, script.path, *script.arguments])
    elif spec.command:
        _become_command(probe_spec)
    elif spec.schedule and spec.schedule.cold:
        command = ["-m", "loaderproof.harness.probe", plain.dumps(probe_spec).decode()]
        os.execv(sys.executable, [sys.executable, *command])
    return probe_spec
