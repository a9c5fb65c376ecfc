"""A worker's signal handlers, and those that its children get.

Signals to the whole job are the trainer's to act on, so a worker does nothing on them. A process
that the dataset forks must not inherit that, or nobody could end it. It gets back the handlers that
it would have had under torch.
"""

import dataclasses
import functools
import os
import signal
import threading
from collections.abc import Callable
from typing import Any

from loaderproof.linux import signals
from loaderproof.loader.compat import workers as compat

# Meant for the trainer, though they reach the whole group.
_FOR_THE_TRAINER = {signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2}
# A dataset may time its own samples with a handler that was installed before the fork.
_TIMERS = {signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF}
_CRASHES = (signal.SIGBUS, signal.SIGSEGV, signal.SIGFPE)


@dataclasses.dataclass
class _Replaced:
    handler: Any
    action: bytes
    ours: object = None  # if it is no longer the handler, the dataset has chosen its own


_replaced: dict[int, _Replaced] = {}
_forking = threading.local()


def _do_nothing(*_: object) -> None:
    """Used instead of SIG_IGN, which the dataset's commands would inherit."""


def _block_for_fork() -> None:
    """Until the child has its own handlers, or it would ignore an early signal."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _replaced)


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _restore_in_child() -> None:
    while _replaced:
        number, replaced = _replaced.popitem()
        if signal.getsignal(number) is replaced.ours:
            signal.signal(number, replaced.handler or signal.SIG_DFL)  # None is one from C
            signals.restore_action(number, replaced.action)
    _unblock()


@functools.cache
def _watch_forks() -> None:
    os.register_at_fork(
        before=_block_for_fork, after_in_parent=_unblock, after_in_child=_restore_in_child
    )


def _set_aside(number: int, ours: object) -> None:
    _watch_forks()
    handler = signal.getsignal(number)
    if number not in _replaced or handler is not _replaced[number].ours:
        _replaced[number] = _Replaced(handler, signals.save_action(number))
    _replaced[number].ours = ours


def handle(number: int, handler: Callable[..., object]) -> None:
    """Install a handler in this process. Its forks get the earlier one back."""
    _set_aside(number, handler)
    signal.signal(number, handler)


def give_children_torchs_sigterm() -> None:
    """Forks of this worker get torch's C handler for SIGTERM, which ends them in any case."""
    actions = {number: signals.save_action(number) for number in (signal.SIGTERM, *_CRASHES)}
    _set_aside(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
    with signals.blocked(actions):
        compat.set_signal_handlers()
        _replaced[signal.SIGTERM].action = signals.save_action(signal.SIGTERM)
        for number, action in actions.items():
            signals.restore_action(number, action)


@dataclasses.dataclass(frozen=True)
class TrainerSignals:
    mask: set[int]
    not_for_workers: set[int]
    ignored: set[int]

    @classmethod
    def now(cls) -> "TrainerSignals":
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        watched = (*_FOR_THE_TRAINER, signal.SIGCHLD, signal.SIGTERM)
        ignored: set[int] = {n for n in watched if signal.getsignal(n) is signal.SIG_IGN}
        numbers = {*signals.python_handlers(), *_FOR_THE_TRAINER, *ignored}
        ignored.discard(signal.SIGTERM)  # which torch's workers do not pass on to a command
        return cls(mask, numbers - ignored - {signal.SIGCHLD}, ignored)

    def apply(self) -> None:
        """In a worker: take on the trainer's mask, and disarm the handlers that it inherited."""
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for number in self.ignored:
            signal.signal(number, signal.SIG_IGN)
        for number in self.not_for_workers:
            if number not in _TIMERS or not callable(signal.getsignal(number)):
                handle(number, _do_nothing)
                signal.siginterrupt(number, False)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.mask)
