"""Sets a trial's processes up, and removes all that is left of them whatever the keeper does."""

import contextlib
import fcntl
import os
import resource
import secrets
import shlex
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from loaderproof import startup
from loaderproof.harness.keeper import Keeper
from loaderproof.harness.limits import GIB, Limits
from loaderproof.harness.sandbox import Sandbox
from loaderproof.harness.spec import ProbeSpec, TrialSpec
from loaderproof.harness.tree import Tree
from loaderproof.linux import privileges
from loaderproof.linux.procfs import ProcFS
from loaderproof.model import plain
from loaderproof.model.history import Event, History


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
    with connection.makefile("rb") as stream:
        spec = plain.loads(TrialSpec, stream.readline())
        limits = plain.loads(Limits, stream.readline())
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
    return _start_trainer(connection, spec, limits, sandbox)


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
    assert spec.trial.subject is not None
    words = shlex.split(spec.trial.subject.name)
    try:
        os.chdir(spec.trial.folder)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(words[0], words, startup.environment_with_probe(plain.dumps(spec).decode()))
    except OSError as error:
        os.write(2, os.fsencode(f"can't run {words[0]!r}: {error.strerror}\n"))
    os._exit(127)


def _start_trainer(
    connection: socket.socket, spec: TrialSpec, limits: Limits, sandbox: Sandbox
) -> ProbeSpec:
    is_command = spec.subject is not None and spec.subject.kind == "command"
    has_own_data = is_command or bool(spec.schedule and spec.schedule.workload.dataset.factory)
    # With room to spare, so that the trial meets the limit that is reported, and no full /dev/shm.
    sandbox.enter(2 * limits.memory_bytes + GIB, shows_staged=has_own_data)
    address = f"\0loaderproof-{secrets.token_hex(16)}"
    probe_spec = ProbeSpec(spec, address, str(sandbox.stacks_file), str(sandbox.lines_file))
    inbox = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    inbox.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
    inbox.bind(probe_spec.address)
    try:
        stderr, stderr_writer = _stderr_pipe(spec)
    except OSError as error:
        refusal = Event("unavailable", f"a slow stderr needs a pipe of packets ({error.strerror})")
        _finish(lambda: connection.sendall(plain.dumps(History((refusal,)))))
    if trainer := os.fork():
        os.close(stderr_writer)
        _finish(lambda: Keeper(spec, limits, sandbox, trainer, inbox, stderr).run(connection))

    os.setsid()
    with contextlib.suppress(OSError):  # if the machine runs out of memory, a trial goes first
        Path("/proc/self/oom_score_adj").write_text("1000")
    connection.close()
    inbox.close()
    os.dup2(stderr_writer, 2)
    os.close(stderr_writer)
    os.close(stderr)
    os.environ["TMPDIR"] = str(sandbox.tmpdir)
    if os.geteuid() != 0:
        privileges.drop_capabilities()  # those that the user namespace gave
    if script := spec.script:
        os.dup2(2, 1)
        os.environ.update(setting.partition("=")[::2] for setting in script.environment)
        if script.interpreter:
            os.execv(script.interpreter[0], [*script.interpreter, script.path, *script.arguments])
    elif is_command:
        _become_command(probe_spec)
    elif spec.schedule and spec.schedule.cold:
        command = ["-m", "loaderproof.harness.probe", plain.dumps(probe_spec).decode()]
        os.execv(sys.executable, [sys.executable, *command])
    return probe_spec
