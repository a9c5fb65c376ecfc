"""Runs a command below this process so that it gets each signal exactly once.

A terminal, or a scheduler, signals every process of the job, and passing that on would double it.
A signal for this process alone must be passed on. Nothing in a signal tells the two apart, and
moving the command to a group of its own would take the terminal from the rest of a pipeline. So a
second child, the witness, waits with all signals blocked. If a signal has reached it too, that
signal went to the whole job, and the command has it already.
"""

import contextlib
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence

from loaderproof.linux import privileges, signals

# A scheduler that goes through a job's processes one by one has reached them all by then.
_GRACE_SECONDS = 0.1
_WITNESS = f"""
import os, signal
while number := os.read(0, 1):
    os.write(1, b"1" if signal.sigtimedwait(number, {_GRACE_SECONDS}) else b"0")
"""
_FROM_TERMINAL = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}


def _peek(child: int, state: int) -> os.waitid_result | None:
    with contextlib.suppress(ChildProcessError):  # which a zombie gives when asked for a stop
        return os.waitid(os.P_PID, child, state | os.WNOHANG | os.WNOWAIT)
    return None


def _raise_in_self(number: int) -> None:
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


class Relay:
    """Make it in the main thread, before any other. Raises OSError if the command can't be run."""

    def __init__(self, command: Sequence[str]) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        mask, parent = signal.pthread_sigmask(signal.SIG_BLOCK, signals.ALL), os.getpid()

        def prepare() -> None:
            privileges.die_with_parent()  # the one signal that we can't pass on
            if os.getppid() != parent:
                os._exit(1)
            if callable(signal.getsignal(signal.SIGINT)):
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        try:
            self._child = subprocess.Popen(command, close_fds=False, preexec_fn=prepare)
        except OSError:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            raise
        self.pid = self._child.pid
        self._witness: subprocess.Popen[bytes] | None = None
        with contextlib.suppress(OSError):
            self._witness = subprocess.Popen(
                [sys.executable, "-S", "-I", "-c", _WITNESS],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )

    def _was_witnessed(self, number: int) -> bool:
        witness = self._witness
        if witness is None or not (witness.stdin and witness.stdout):
            return False
        if was_left_stopped := bool(_peek(witness.pid, os.WSTOPPED)):
            witness.send_signal(signal.SIGCONT)
        try:
            witness.stdin.write(bytes([number]))
        except OSError:
            return False
        return witness.stdout.read(1) == b"1" and not was_left_stopped

    def _pass_on(self, number: int) -> None:
        is_for_all = self._was_witnessed(number)
        # The witness holds only one of a kind, so those that came meanwhile go with the first.
        while is_for_all and number < signal.SIGRTMIN and signal.sigtimedwait([number], 0):
            self._was_witnessed(number)
        if not is_for_all or os.getpgid(self.pid) != os.getpgrp():
            os.kill(self.pid, number)  # it is not reaped yet, so the pid is still its own

    def wait(self, before_stopping: Callable[[], None]) -> None:
        """Until the command has ended. It stays a zombie, so that it can be measured once more."""
        while not _peek(self.pid, os.WEXITED):
            stop = _peek(self.pid, os.WSTOPPED)
            # As on Ctrl+Z, when the shell waits for this process to stop.
            if (
                stop
                and stop.si_status in _FROM_TERMINAL
                and signal.SIGCONT not in signal.sigpending()
            ):
                before_stopping()
                _raise_in_self(stop.si_status)
            number = signal.sigwaitinfo(signals.ALL).si_signo
            if number != signal.SIGCHLD:
                with contextlib.suppress(OSError):  # a setuid command may refuse it
                    self._pass_on(number)

    def end_alike(self) -> int:
        """The command's exit status. If a signal ended it, this process dies of the same."""
        if self._witness:
            with self._witness:
                self._witness.kill()
        status = self._child.wait()
        if status < 0:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with contextlib.suppress(OSError):  # SIGKILL's can't be set
                signal.signal(-status, signal.SIG_DFL)
            _raise_in_self(-status)
        return status if status >= 0 else 128 - status
